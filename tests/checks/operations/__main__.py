"""Checks the metrics, boards, rules and status page against a real Prometheus and a real browser.

    python tests/checks/operations WARMFRONT SIMULATOR

It needs `prometheus`, `promtool` and `chromium` on the PATH, and the packages in tests/checks/requirements.txt.
"""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path

import monitoring
import page
from rig import Rig


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("warmfront", type=Path)
    parser.add_argument("simulator", type=Path, help="the built example of that name")
    parser.add_argument("--screenshots", type=Path, metavar="DIR", help="keep the page's screenshots here")
    arguments = parser.parse_args()

    monitoring.check_files()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        rig = Rig(stack, folder, arguments.warmfront.resolve(), arguments.simulator.resolve())
        page.check_empty(rig)
        monitoring.check_under_traffic(rig)
        page.check(rig, arguments.screenshots)


if __name__ == "__main__":
    main()
