"""Methods against their controls, at ten minutes an arm on `city-train`, judged on `city-val`.

    python benchmarks/methods.py NAME... [--seeds 0 1] [--cache DIR] [--jobs N] [--scale X]

Each NAME ends with one line of JSON. Its `gain` is the method's success rate less the control's, in points, and its
`interval` is the gain's 95% interval, paired by scene. An arm of RL starts from ten minutes of imitation with its seed.
Finished runs are kept in the cache, and an interrupted one resumes. `--jobs N` trains N arms at once, on one core
each. `--scale` shrinks the minutes and the suite, to try the script.
"""

import json

from lab import Lab, Minutes, lab_parser

MINUTES = Minutes(10)
# By arm: its algorithm, the arm that it starts from, and its flags.
ARMS = {
    "vector": ("il", None, "--network vector"),
    "vocabulary": ("il", None, "--network vocabulary"),
    "path-speed-start": ("il", None, "--network path-speed"),
    "imitated-speed": ("il", "path-speed-start", "--set learning_rate=5e-4"),
    "path-speed": ("grpo", "path-speed-start", ""),
    "grpo": ("grpo", "vocabulary", ""),
    "vade": ("grpo", "vocabulary", "--set vade=0.5"),
    "gdpo": ("grpo", "vocabulary", "--set terms_apart=true"),
    "mc-grpo": ("grpo", "vocabulary", "--set median_baseline=true"),
    "stale-grpo": ("grpo", "vocabulary", "--set lag=1"),
    "vcpo": ("grpo", "vocabulary", "--set lag=1 --set vcpo=true"),
    "ppo": ("ppo", "vocabulary", ""),
    "carl": ("ppo", "vocabulary", "--preset carl"),
}
CONTROLS = {
    "vocabulary": "vector",
    "path-speed": "imitated-speed",
    "vade": "grpo",
    "vcpo": "stale-grpo",
    "gdpo": "grpo",
    "mc-grpo": "grpo",
    "carl": "ppo",
}


def train(lab, arms, seeds):
    """Gives each arm's folders, by seed."""
    starts = dict.fromkeys(ARMS[arm][1] for arm in arms if ARMS[arm][1])
    starts, runs = train(lab, starts, seeds) if starts else {}, {}
    for arm in arms:
        algorithm, start, flags = ARMS[arm]
        for index, seed in enumerate(seeds):
            init = ["--init", starts[start][index]] if start else []
            # Another seed than its start's, so that it meets other scenes.
            runs[f"{arm}-{seed}"] = algorithm, MINUTES, seed + 1000 * bool(start), "city-train", *init, *flags.split()
    folders = iter(lab.train(runs))
    return {arm: [next(folders) for _ in seeds] for arm in arms}


def main():
    parser = lab_parser(__doc__, "methods")
    parser.add_argument("names", nargs="+", choices=CONTROLS, metavar="NAME", help=", ".join(CONTROLS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    arguments = parser.parse_args()
    lab, seeds = Lab(arguments), list(dict.fromkeys(arguments.seeds))
    folders = train(lab, dict.fromkeys(arm for name in arguments.names for arm in (name, CONTROLS[name])), seeds)
    for name in arguments.names:
        own, other = (
            [{"success": 100 - one["failure"]} for one in lab.city_val(folders[arm])] for arm in (name, CONTROLS[name])
        )
        figure = lab.report(name, "success", own, CONTROLS[name], other)
        answer = {"method": name, "control": CONTROLS[name], "gain": figure["difference"]}
        by_seed = {"success": figure["seeds"], "control_success": [one["success"].mean() for one in other]}
        print(json.dumps({**answer, "interval": figure["interval"], **by_seed}))


if __name__ == "__main__":
    main()
