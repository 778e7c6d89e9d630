"""The benchmark of real engines, in small, on the doubles."""

from PIL import Image

from benchmarks.gpu import engines
from benchmarks.gpu.engine_tables import print_engine_tables
from tests.calibration.samples import smooth_image
from tests.rigs.kernel_cases import column
from tests.rigs.networks import cfg, conv, head, random_model
from yolo_edge.loading.checkpoint import Checkpoint


def test_each_variant_is_exported_checked_and_scored(fake_gpu, tmp_path, capsys):
    model = random_model(cfg(conv(16, 3, stride=2), conv(16, 3, stride=2), head()))
    Checkpoint(model, ()).save(checkpoint := tmp_path / "best.safetensors")
    for folder in ("images", "labels"):
        (tmp_path / "set" / folder).mkdir(parents=True)
    for seed in range(20):
        Image.fromarray(smooth_image(seed)).save(tmp_path / f"set/images/{seed}.png")
        (tmp_path / f"set/labels/{seed}.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    paths = checkpoint, tmp_path / "set/images", tmp_path / "set"
    engines.main([*map(str, paths), "--max-drop", "100"])
    printed = capsys.readouterr().out
    assert column(printed, "batches checked") == ["1", "1", "1", "1, 4"]
    assert column(printed, "reformats") == ["1"] * 4
    assert "-" not in column(printed, "FP16 in turn with it, ms")[2:]


def test_a_loss_outside_its_range_stands_out(capsys):
    reports = {name: {"int8": {"loss_range": [0.5, 2.5]}} for name in ("good", "bad", "unscored")}
    print_engine_tables(reports, {"fp32": 0.5, "good": 0.49, "bad": 0.48})
    printed = capsys.readouterr().out
    assert column(printed, "measured") == ["2.0", "4.0", "-"]
    assert column(printed, "inside") == ["yes", "NO", "needs labels"]
