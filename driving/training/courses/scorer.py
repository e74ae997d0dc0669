"""The course of a semantic scorer."""

from __future__ import annotations

from driving.models.scorer_names import SMALL, view_named
from driving.rewards.semantic.frames import captioned
from driving.scenarios.stream import scene_sources
from driving.support.files import read_json, write_json
from driving.training.courses.course import Course, training_sources
from driving.training.job import FORMAT, METRICS, Job
from driving.training.run import Run


def scorer_course(job: Job) -> Course:
    from driving.training import clip

    settings, sources = job.settings, training_sources(job)
    examination = clip.Examination(scene_sources(job.eval_scenes, maps=job.selection["maps"]), settings)
    both = clip.Distillation(job.base, settings, job.device)

    def learn(run: Run) -> None:
        (run.folder.path / METRICS).unlink(missing_ok=True)
        view, rows = view_named(settings.view, SMALL), min(settings.rows, 8 * run.steps_left)
        clip.tune(run, settings, captioned(sources, view, rows, run.rng, job.threads))

    def conclude(run: Run) -> None:
        if not (run.folder.path / METRICS).exists():
            run.bar.update(status="testing the three models")
            write_json(run.folder.path / METRICS, {"format": FORMAT, **examination.metrics(both)})
        run.evaluation = {
            key: value for key, value in read_json(run.folder.path / METRICS).items() if key.endswith("auc")
        }

    apart = both.tuned, settings.large_learning_rate / settings.learning_rate
    return Course(both, both.tuned, examination, learn, sources, apart, (), conclude)
