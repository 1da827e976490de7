import fcntl
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch
from fdsic_train import checkpoint, cli, metrics, presets, trainer
from fdsic_train.direct.recipe import DirectRecipe
from fdsic_train.processes import Processes

TINY = {"layers": 1, "width": 8, "hidden": 8, "queries": 2, "max_examples": 4, "batch_size": 3}
TINY |= {"precision": "float32", "warmup_steps": 2}


def arguments(run, steps, **changes):
    settings = [f"--set={name}={value}" for name, value in (TINY | changes).items()]
    return ["train", "--preset", "direct", "--out", str(run), "--steps", str(steps), *settings]


def learner(processes, **changes):
    config = presets.override(presets.find_preset("direct")[1], TINY | changes)
    recipe = DirectRecipe(config)
    recipe.prepare()
    return trainer.Learner("direct", recipe, processes)


def assert_same_weights(a, b):
    torch.testing.assert_close(
        checkpoint.load(a).network, checkpoint.load(b).network, rtol=0, atol=0
    )


@pytest.fixture(autouse=True)
def plots(monkeypatch):
    """Drawing takes longer than these runs do. Commands in other processes still draw."""
    monkeypatch.setattr(metrics.Metrics, "plot", lambda self: None)


@pytest.fixture
def finished(tmp_path):
    assert cli.main(arguments(tmp_path / "run", 3)) == 0
    return tmp_path / "run"


def test_a_killed_run_resumes_exactly(tmp_path):
    killed, whole, steps = tmp_path / "killed", tmp_path / "whole", 150
    command = [sys.executable, "-m", "fdsic_train.cli", *arguments(killed, steps)]
    with subprocess.Popen([*command, "--checkpoint-seconds", "0"]) as process:
        while len(metrics.read(killed)) < 5 and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    assert 0 < checkpoint.load(killed).step < steps
    assert cli.main(["train", "--out", str(killed)]) == 0
    assert cli.main(arguments(whole, steps)) == 0
    assert_same_weights(killed, whole)
    losses = [[(row["step"], row["loss"]) for row in metrics.read(run)] for run in (killed, whole)]
    assert losses[0] == losses[1]


def test_an_interrupt_saves_the_step_that_it_came_in(tmp_path, monkeypatch):
    loss = DirectRecipe.loss

    def interrupted(self, network, step):
        if step.index == 4:
            signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGTERM)
        return loss(self, network, step)

    monkeypatch.setattr(DirectRecipe, "loss", interrupted)
    assert cli.main(arguments(tmp_path, 20)) == 130
    assert checkpoint.load(tmp_path).step == 5


@pytest.mark.parametrize("preset", ["direct", "detector"])
def test_workers_change_no_result_even_across_a_resume(tmp_path, monkeypatch, preset):
    def train(name, workers):
        options = arguments(tmp_path / name, 7)[3 : None if preset == "direct" else 7]
        common = ["--set=micro_batch=2", "--device=cpu", f"--workers={workers}"]
        return cli.main(["train", "--preset", preset, *options, *common])

    assert train("alone", 0) == 0
    step = trainer.Learner.step

    def interrupted(self):
        if self.done == 2:
            signal.raise_signal(signal.SIGTERM)
        return step(self)

    monkeypatch.setattr(trainer.Learner, "step", interrupted)
    assert (train("helped", 0), train("helped", 3)) == (130, 0)
    assert_same_weights(tmp_path / "alone", tmp_path / "helped")
    assert not multiprocessing.active_children()


def test_a_signal_to_the_workers_too_still_saves_the_run(tmp_path):
    options = [*arguments(tmp_path, 4000), "--workers=1", "--checkpoint-seconds=999"]
    command = [sys.executable, "-m", "fdsic_train.cli", *options]
    with subprocess.Popen(command, start_new_session=True) as process:
        while not metrics.read(tmp_path) and process.poll() is None:
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGTERM)
    assert process.returncode == 130
    assert 10 <= checkpoint.load(tmp_path).step < 4000


def test_a_dead_worker_stops_the_run_in_one_line(tmp_path, monkeypatch, capsys):
    def kill_workers(self):
        for worker in multiprocessing.active_children():
            worker.kill()
        return step(self)

    step = trainer.Learner.step
    monkeypatch.setattr(trainer.Learner, "step", kill_workers)
    assert cli.main([*arguments(tmp_path, 4000), "--workers=1"]) == 2
    assert "fewer --workers" in capsys.readouterr().err.splitlines()[-1]


def torchrun():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    return [*launch, "--master-addr=127.0.0.1", f"--master-port={port}", "-m", "fdsic_train.cli"]


def test_sigterm_to_torchrun_saves_the_run(tmp_path):
    command = [*torchrun(), *arguments(tmp_path, 4000), "--device=cpu", "--checkpoint-seconds=999"]
    with subprocess.Popen(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}) as process:
        while not metrics.read(tmp_path) and process.poll() is None:
            time.sleep(0.02)
        process.terminate()
    assert 10 <= checkpoint.load(tmp_path).step == metrics.read(tmp_path)[-1]["step"] < 4000


def test_two_processes_take_the_step_that_their_joint_batch_gives(tmp_path):
    settings = {"optimiser": "adam", "clip_norm": 0}
    result = subprocess.run(
        [*torchrun(), *arguments(tmp_path, 1, **settings), "--device", "cpu", "--json"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        stdout=subprocess.PIPE,
        check=True,
    )
    assert json.loads(result.stdout)["step"] == 1
    assert (tmp_path / metrics.PLOT).read_bytes().startswith(b"\x89PNG")

    class Alone(Processes):
        def sum_gradients(self, parameters):
            pass

    ranks = [learner(Alone(torch.device("cpu"), rank, 2), **settings) for rank in (0, 1)]
    for rank in ranks:
        rank.step()
    adam = checkpoint.load(tmp_path).optimiser
    for index, (a, b) in enumerate(zip(*(rank.parameters for rank in ranks), strict=True)):
        mean = adam["state"][index]["exp_avg"] / (1 - adam["param_groups"][0]["betas"][0])
        torch.testing.assert_close(mean, a.grad + b.grad)
    assert not torch.allclose(ranks[0].parameters[0].grad / 2, ranks[1].parameters[0].grad)


LEAVING = """
import sys, weakref, torch
from fdsic_train.processes import join
with join("cpu"):
    torch.optim.Adam([torch.nn.Parameter(torch.zeros(1))]).step()
    group = weakref.ref(torch.distributed.group.WORLD)
sys.exit(group() is not None)
"""


def test_the_process_group_is_gone_before_python_exits():
    command = [*torchrun()[:-2], "--no-python", sys.executable, "-c", LEAVING]
    subprocess.run(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True)


def test_micro_batches_add_up_to_the_batch(monkeypatch):
    sizes = []

    def loss(self, network, step):
        sizes.append(step.batch_size)
        return network.embed.bias.sum(), {}

    monkeypatch.setattr(DirectRecipe, "loss", loss)
    one = learner(Processes(torch.device("cpu")), batch_size=7, micro_batch=3, optimiser="adam")
    assert float(one.step()["gradient_norm"]) == pytest.approx(8**0.5)
    assert sizes == [3, 3, 1]


def test_clipped_parts_keep_one_wild_micro_batch_from_deciding_the_step(monkeypatch):
    slopes = enumerate((0.3, 1e9, 0.6))

    def loss(self, network, step):
        index, slope = next(slopes)
        return slope * network.embed.bias[index], {}

    monkeypatch.setattr(DirectRecipe, "loss", loss)
    one = learner(Processes(torch.device("cpu")), micro_batch=1, optimiser="adam", clip_parts=True)
    one.step()
    assert one.network.embed.bias.grad[:3].tolist() == pytest.approx([0.1, 1 / 3, 0.2])


def test_mixed_precision_gives_nearly_the_same_loss():
    plain, mixed = (learner(Processes(torch.device("cpu"))) for _ in range(2))
    mixed.half = torch.bfloat16
    a, b = (one.step()["loss"].item() for one in (plain, mixed))
    assert a != b
    assert a == pytest.approx(b, rel=0.02)


def test_a_preset_prints_as_a_config_file_that_options_override(tmp_path, capsys):
    assert cli.main(["presets", "direct-unit-no-alpha"]) == 0
    (tmp_path / "a.toml").write_text(capsys.readouterr().out)
    options = arguments(tmp_path / "run", 2)[3:]
    assert cli.main(["train", "--config", str(tmp_path / "a.toml"), *options]) == 0
    config = checkpoint.load(tmp_path / "run").config
    assert (config.task, config.alpha, config.steps, config.width) == ("unit", False, 2, 8)


def test_another_run_is_never_overwritten(finished, capsys):
    before = (finished / checkpoint.NAME).read_bytes()
    assert cli.main(arguments(finished, 3, seed=1)) == 2
    assert "seed is 0 there, 1 here" in capsys.readouterr().err
    assert cli.main(["export", str(finished), "--out", str(finished / checkpoint.NAME)]) == 2
    with (finished / ".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert cli.main(arguments(finished, 3)) == 2
    assert "Another process" in capsys.readouterr().err
    assert (finished / checkpoint.NAME).read_bytes() == before


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        (["--preset", "nonesuch"], "paper, direct"),
        (["--steps", "0"], "steps must be at least 1"),
        (["--set", "widht=3"], "Did you mean 'width'"),
        (["--set", "layers=many"], "layers must be"),
        (["--set", "heads=3"], "multiple of heads"),
        (["--set", "learning_rate=nan"], "learning_rate"),
        (["--config", "nonesuch.toml"], "nonesuch.toml"),
        (["--captures", "nonesuch"], "does not exist"),
        (["--workers", "-1"], "at least 0"),
        (["--from", "direct"], "not both"),
    ],
)
def test_bad_settings_stop_before_anything_is_written(tmp_path, capsys, extra, reason):
    assert cli.main([*arguments(tmp_path / "run", 2), *extra]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert reason in line
    assert not (tmp_path / "run").exists()


def test_a_diverged_run_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(DirectRecipe, "loss", lambda _, net, __: (net.embed.bias.sum() / 0, {}))
    assert cli.main(arguments(tmp_path, 3)) == 2
    assert "diverged" in capsys.readouterr().err


def test_a_full_gpu_is_reported_with_a_smaller_micro_batch(tmp_path, monkeypatch, capsys):
    def loss(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(DirectRecipe, "loss", loss)
    assert cli.main(arguments(tmp_path, 3, batch_size=8)) == 2
    assert "--set micro_batch=4" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(("gpus", "advice"), [(0, "CUDA build"), (1, "--nproc-per-node 1")])
def test_too_few_gpus_stop_even_the_first_process(tmp_path, monkeypatch, capsys, gpus, advice):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert cli.main([*arguments(tmp_path / "run", 3), "--device=cuda"]) == 2
    assert advice in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_foreign_checkpoints_are_refused_without_running_them(finished, capsys):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(finished / "ran"),)

    path = finished / checkpoint.NAME
    good = torch.load(path, weights_only=True)
    for fields, reason in (
        (good | {"version": 99}, "Upgrade"),
        (good | {"step": Trap()}, "damaged"),
    ):
        torch.save(fields, path)
        assert cli.main(["export", str(finished), "--out", str(finished / "a.onnx")]) == 2
        assert reason in capsys.readouterr().err
    assert not (finished / "ran").exists()


def test_help_is_light_and_training_needs_no_gnu_radio():
    script = (
        "import sys; sys.modules['gnuradio'] = sys.modules['pmt'] = None\n"
        "from fdsic_train import cli; cli.build_parser()\n"
        "assert not {'torch', 'numpy'} & sys.modules.keys()\n"
        "sys.exit(cli.main(['presets']))"
    )
    listing = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert b"9,518,722 parameters" in listing
