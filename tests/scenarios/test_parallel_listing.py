import pytest

from driving.eval.execution.ray_scenes import listing_workers
from driving.logs.av2_forecasting import files
from driving.scenarios import parallel_listing
from driving.scenarios.listing import list_scenes
from driving.support.pool import Message, WorkerExit, run_here


@pytest.fixture
def logs(data, tmp_path, monkeypatch):
    """Forty, of which some have no future, one is damaged and one lacks its map."""
    monkeypatch.setattr(parallel_listing, "_ALONE", 0.0)
    monkeypatch.setattr(parallel_listing, "_MOST_IN_A_TASK", 3)
    found = sorted(data.glob("av2/motion-forecasting/*/*/*.parquet"))
    for number in range(40):
        log, road_map = files(found[number % len(found)])
        (tmp_path / f"scenario_{number:02}.parquet").write_bytes(log.read_bytes()[: 100 if number == 17 else None])
        if number != 21:
            (tmp_path / f"log_map_archive_{number:02}.json").symlink_to(road_map)
    return tmp_path


def test_workers_list_what_one_process_does(logs):
    tasks, workers = [], listing_workers(None, 2)

    def start(*arguments):
        for message in workers.start(*arguments):
            tasks.append(message.task)
            yield message

    alone = list_scenes(logs, other_egos=True)
    assert list_scenes(logs, other_egos=True, workers=workers._replace(start=start)) == alone and len(tasks) > 10
    assert [problem.id for problem in alone.problems if problem.status == "failed"] == ["17", "21"]


def test_a_limit_stops_the_workers_and_a_lost_one_costs_no_log(logs):
    asked = []

    def start(*arguments):
        for message in run_here(*arguments):
            asked.extend(message.task[1])
            yield Message(message.task, "lost", WorkerExit("crashed")) if message.task[0] == 1 else message

    workers = parallel_listing.ListingWorkers(2, start)
    assert list_scenes(logs, limit=9, workers=workers) == list_scenes(logs, limit=9) and 6 < len(asked) < 20
