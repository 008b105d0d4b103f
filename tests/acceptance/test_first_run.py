import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_readmes_transcripts_are_true(warm, tmp_path):
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    lines = "".join(blocks).replace("localhost:8000", f"localhost:{warm.port}").splitlines()
    script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    shown = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, text=True)
    assert shown.splitlines() == [line for line in lines if not line.startswith("$ ")]
    assert (tmp_path / "digits.weights.h5").read_bytes().startswith(b"\x89HDF")


def test_the_demo_trains_digits(cluster):
    shown = subprocess.check_output(
        [sys.executable, ROOT / "examples/demo.py"],
        cwd=cluster.folder,
        env=cluster.environment,
        text=True,
    )
    assert shown.count("val_accuracy") == 20
    assert float(re.search(r"Validation accuracy ([\d.]+)\.", shown)[1]) >= 0.95
    assert (cluster.folder / "digits.weights.h5").exists()


def test_commands_refuse_with_a_remedy_and_no_traceback(warm, cluster):
    open_to_all = cluster.run("serve", "--host", "0.0.0.0")
    assert (
        f"fitd token create admin --role admin --data-dir {cluster.data_dir}" in open_to_all.stderr
    )
    second = warm.run("serve", "--port", "0")
    assert "Another fitd is serving" in second.stderr
    no_tpu = cluster.run("up", "--accelerator", "tpu")
    assert "A TPU was asked for" in no_tpu.stderr
    for refused in (open_to_all, second, no_tpu):
        assert (refused.returncode, "Traceback" in refused.stderr) == (1, False)
    assert cluster.run("worker", "--replica", "8").returncode == 2
