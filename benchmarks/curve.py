"""The README's learning curve: CLS on real logs, while two networks imitate `expert` in generated scenes.

    python benchmarks/curve.py --data DIR [--plot FILE] [--cache DIR] [--jobs N] [--scale X]

`--data` holds `av2` and `scenarionet`. The other flags are those of `learning.py`.
"""

import json
from pathlib import Path

from lab import Lab, Minutes, curves, lab_parser, saved

import driving

MINUTES = Minutes(5)
FLAGS = "train city-train avenues --perturb 0.3 --set dagger=true --set evaluations=10"
COLOURS = {"vocabulary": "#2563eb", "vector": "#d97706", "pdm-closed": "#6b7280", "human": "#6b7280"}


def plot(lines):
    """`lines` maps a name to its points, as minutes and CLS."""
    longest = max(points[-1][0] for points in lines.values())

    def place(minutes, cls):
        return round(50 + 430 * minutes / longest, 1), round(270 - 240 * cls, 1)

    parts = ['<rect width="570" height="315" fill="#fff"/>']
    parts.append('<text x="50" y="18">CLS on real logs, while imitating in generated scenes</text>')
    for tick in range(6):
        (x, y), (_, bottom) = place(longest * tick / 5, tick / 5), place(0, 0)
        parts.append(f'<path d="M50 {y}H480" stroke="#eee"/><text x="22" y="{y + 4}">{tick / 5:.1f}</text>')
        parts.append(f'<text x="{x - 4}" y="{bottom + 18}">{longest * tick / 5:.0f}</text>')
    parts.append('<text x="205" y="308">minutes of training</text>')
    label = 0
    for name, points in sorted(lines.items(), key=lambda line: -line[1][-1][1]):
        path, colour = " ".join("{},{}".format(*place(*point)) for point in points), COLOURS[name]
        stroke = 'stroke-width="2"' if len(points) > 2 else 'stroke-dasharray="4"'
        label = max(place(*points[-1])[1] + 4, label + 13)  # below the one before
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" {stroke}/>')
        parts.append(f'<text x="486" y="{label:.1f}" fill="{colour}">{name}</text>')
    style = 'viewBox="0 0 570 315" width="570" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {style}>', *parts, "</svg>\n"])


def main():
    parser = lab_parser(__doc__, "learning")
    parser.add_argument("--plot", type=Path, default=Path("learning.svg"))
    arguments = parser.parse_args()
    if not arguments.data:
        parser.error("--data is needed")
    lab, lines = Lab(arguments), {}
    logs = saved(driving.load_scenes(lab.logs, other_egos=True), lab.cache / "logs")
    for name in ("vocabulary", "vector"):
        (run,) = lab.train({f"curve-{name}": ("il", MINUTES, 0, *FLAGS.split(), "--network", name, "--eval", logs)})
        lines[name] = [(point["seconds"] / 60, point["eval/cls"]) for point in curves(run) if "eval/cls" in point]
    for name, planner in (("pdm-closed", "pdm-closed"), ("human", "log-replay")):
        cls = lab.bench(planner, lab.logs, "development-replay", other_egos=True, traffic="replay")["cls"].mean()
        lines[name] = [(0.0, cls), (MINUTES * lab.scale, cls)]
    arguments.plot.write_text(plot(lines))
    print(json.dumps(lines))


if __name__ == "__main__":
    main()
