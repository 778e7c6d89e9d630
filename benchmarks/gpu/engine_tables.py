"""What exports found out about their engines on a GPU, and whether INT8's loss range held."""

from typing import Any

from benchmarks.gpu.tables import Row, figure, print_table

# Each variant's report.json, by its name. A variant whose export failed has an empty one.
Reports = dict[str, dict[str, Any]]


def print_engine_tables(reports: Reports, aps: dict[str, float | None]) -> None:
    """`aps` has the variants' APs, from 0 to 1, by their engines. That of "fp32" is the base."""
    title = "Each engine as export checked it. Times are for one frame, on a warm GPU"
    print_table(title, (_engine_row(name, report) for name, report in reports.items()))
    ranges = {
        name: (report.get("int8") or {}).get("loss_range") for name, report in reports.items()
    }
    rows = [_loss_row(name, bounds, aps) for name, bounds in ranges.items() if bounds]
    if rows:
        print_table("The per cent of the FP32 engine's AP that each INT8 engine loses", rows)


def _engine_row(name: str, report: dict[str, Any]) -> Row:
    engine = report.get("engine") or {}

    def count(field: str) -> object:
        return "-" if engine.get(field) is None else len(engine[field])

    return {
        "engine": name,
        "batches checked": ", ".join(map(str, engine.get("checked_batches", ()))) or "-",
        "loss against ONNX, %": figure(engine.get("drop")),
        "ms": figure(engine.get("milliseconds")),
        "FP16 in turn with it, ms": figure(engine.get("fp16_milliseconds")),
        "layers": count("layer_precisions"),
        "reformats": count("reformat_layers"),
        "pointwise": count("pointwise_layers"),
        "INT8 built in FP16": count("fp16_fallback"),
    }


def _loss_row(name: str, bounds: list[float], aps: dict[str, float | None]) -> Row:
    low, high = bounds
    ap, base = aps.get(name), aps.get("fp32")
    loss = 100 * (1 - ap / base) if base and ap is not None else None
    return {
        "engine": name,
        "predicted": f"{low:.1f} to {high:.1f}",
        "measured": figure(loss, 1),
        "inside": "needs labels" if loss is None else "yes" if low <= loss <= high else "NO",
    }
