"""Prints what a run under Wine left out and why, and then its counts. Exits 1 after a failure."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def main(report, demo_status):
    if not Path(report).exists():
        sys.exit("Under Wine: pytest did not finish")
    counts, reasons = Counter(), Counter()
    for test in ElementTree.parse(report).iter("testcase"):
        if test.find("failure") is not None or test.find("error") is not None:
            counts["failed"] += 1
        elif (skipped := test.find("skipped")) is not None:
            reasons[skipped.get("message")] += 1
        else:
            counts["passed"] += 1
    for reason, count in sorted(reasons.items()):
        print(f"{count:5}  {reason}")
    wine, quick = (
        sum(count for why, count in reasons.items() if why.startswith(label))
        for label in ("not under Wine", "not in a quick run")
    )
    print(
        f"Under Wine: demo {'passed' if demo_status == '0' else 'FAILED'}; "
        f"{counts['passed']} passed, {counts['failed']} failed, {reasons.total()} left out "
        f"({reasons.total() - wine - quick} not on Windows, {wine} not under Wine, "
        f"{quick} for time)"
    )
    sys.exit(demo_status != "0" or counts["failed"] > 0 or not counts["passed"])


if __name__ == "__main__":
    main(*sys.argv[1:])
