"""Saving a smaller model and saying so, for `prune` and `compress`."""

from pathlib import Path

from thinwood._api.results import CompressResult, PruneResult
from thinwood._cli.console import notify, print_json
from thinwood._io.formats import Kind, save_model


def deliver(
    result: PruneResult | CompressResult,
    output: Path,
    kind: Kind,
    report: Path | None,
    as_json: bool,
) -> None:
    figures = result.to_dict()  # first, so that a failure here leaves no file behind
    for caution in save_model(result.model, output, kind, result._verify, result._problem.X):
        figures["notes"].append(f"Caution: {caution}")
        notify(figures["notes"][-1])
    if report is not None:
        notify(f"Wrote {result.report(report)}.")
    if as_json:
        print_json({**figures, "output": str(output)})
    else:
        print(result)
        notify(f"Saved {output}, and checked its predictions after loading it again.")
