import errno
import glob
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile

from napari_bnn_denoise import run
from napari_bnn_denoise.command.main import main
from napari_bnn_denoise.events import Progress
from napari_bnn_denoise.job import Job
from napari_bnn_denoise.learning.study import Study
from napari_bnn_denoise.learning.trainer import Trainer
from napari_bnn_denoise.sampling.sampler import Sampler
from napari_bnn_denoise.stacks.destination import Destination
from napari_bnn_denoise.stacks.opening import open_stack
from napari_bnn_denoise.terminal import follow

QUICK = ["-o", "out", "--preset", "instant"]


@pytest.fixture(autouse=True)
def movie(tmp_path, monkeypatch, random):
    monkeypatch.chdir(tmp_path)
    os.mkdir("in")
    data = random.poisson(30, (6, 32, 32)).astype(np.uint16)
    tifffile.imwrite("in/movie.tif", data, imagej=True, metadata={"axes": "TYX"})
    return data


def written():
    return sorted(os.listdir("out"))


def report(name):
    return json.loads(Path("out", f"{name}_report.json").read_text())


def test_it_gives_what_run_gives_and_skips_what_is_done(movie, capsys):
    arguments = ["in/*.tif", "-o", "out", "--steps", "3", "--seed", "5", "--noise", "--picture"]
    assert main(arguments) == 0
    assert written() == [
        f"movie_{end}" for end in ("denoised.tif", "noise_variance.tif", "report.json", "report.png", "uncertainty.tif")
    ]
    np.testing.assert_array_equal(tifffile.imread("out/movie_denoised.tif"), run(movie, steps=3, seed=5).denoised)
    assert main(arguments) == 0
    assert capsys.readouterr().out.endswith("movie: already done.\n")

    assert main(["in", *QUICK]) == 1
    assert "exists already" in capsys.readouterr().err
    assert main(["in", *QUICK, "--overwrite"]) == 0
    assert report("movie")["settings"]["preset"] == "instant"
    assert written() == ["movie_denoised.tif", "movie_report.json", "movie_uncertainty.tif"], "stale files stayed"


def test_a_changed_input_is_not_taken_for_done(movie, capsys):
    main(["in", *QUICK])
    tifffile.imwrite("in/movie.tif", movie + 1, imagej=True, metadata={"axes": "TYX"})
    assert main(["in", *QUICK]) == 1
    assert "exists already" in capsys.readouterr().err


def test_failures_are_summed_up_while_the_rest_go_on(capsys):
    Path("in/broken.tif").write_text("no image")
    assert main(["in", "absent.tif", *QUICK]) == 1
    errors = capsys.readouterr().err
    assert "2 of 3 failed" in errors
    assert "Traceback" not in errors
    assert "movie_denoised.tif" in written()


def test_names_do_not_collide_and_series_are_numbered(movie):
    shutil.copytree("in", "other")
    with tifffile.TiffWriter("in/wells.ome.tif") as tiff:
        tiff.write(movie[0])
        tiff.write(movie[1])
    assert main(["in", "other", "in/movie.tif", *QUICK]) == 0
    assert [name[:-13] for name in written() if "denoised" in name] == [
        "in_movie",
        "other_movie",
        "wells_s0",
        "wells_s1",
    ]


def test_inputs_are_never_overwritten_nor_results_denoised_again(capsys):
    shutil.copy("in/movie.tif", "in/movie_denoised.tif")
    before = Path("in/movie_denoised.tif").read_bytes()
    for _ in range(2):
        assert main(["in", "-o", "in", "--preset", "instant", "--overwrite"]) == 1
        assert "is an input" in capsys.readouterr().err
    assert Path("in/movie_denoised.tif").read_bytes() == before
    assert not Path("in/movie_denoised_denoised_denoised.tif").exists()


def test_together_passes_all_files_through_one_saved_model(movie):
    tifffile.imwrite("in/treated.tif", movie[0])
    assert main(["in", "-o", "out", "--together", "--steps", "4"]) == 0
    name = report("movie")["model"]
    assert (report("treated")["model"], report("treated")["steps"]) == (name, 4)
    assert main(["in/treated.tif", "-o", "again", "--model", *glob.glob(f"out/model_{name}_*.safetensors")]) == 0
    np.testing.assert_array_equal(*(tifffile.imread(f"{folder}/treated_denoised.tif") for folder in ("out", "again")))


def test_a_folder_as_one_stack_to_zarr(movie):
    os.mkdir("planes")
    for number, plane in enumerate(movie):
        tifffile.imwrite(f"planes/z{number}.tif", plane)
    assert main(["planes", "--stack", "--format", "zarr", "--keep-dtype", *QUICK]) == 0
    saved = open_stack("out/planes_denoised.ome.zarr")
    assert (saved.axes, saved.shape, saved.dtype) == ("ZYX", movie.shape, np.uint16)


def test_an_interrupted_stack_resumes(movie, monkeypatch):
    expected, estimate, calls = run(movie, steps=3).denoised, Sampler.estimate, []

    def interrupted(self, *arguments):
        calls.append(1)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return estimate(self, *arguments)

    monkeypatch.setattr(Sampler, "estimate", interrupted)
    assert main(["in", "-o", "out", "--steps", "3"]) == 130
    assert written() == [".movie.unfinished"]
    assert main(["in", "-o", "out", "--steps", "3"]) == 0
    assert len(calls) == 7
    np.testing.assert_array_equal(tifffile.imread("out/movie_denoised.tif"), expected)


def test_a_killed_command_leaves_no_final_file_and_resumes(movie):
    tifffile.imwrite("in/movie.tif", np.tile(movie, (20, 1, 1)))
    command = [sys.executable, "-c", "import sys; from napari_bnn_denoise.command.main import main; main(sys.argv[1:])"]
    with subprocess.Popen([*command, "in", *QUICK]) as process:
        while process.poll() is None and not list(Path("out").glob(".movie.unfinished/denoised/1.*")):
            time.sleep(0.01)
        process.kill()
    assert all(name.startswith(".") for name in written())
    assert main(["in", *QUICK]) == 0
    assert len(written()) == 3
    np.testing.assert_array_equal(
        tifffile.imread("out/movie_denoised.tif"), run("in/movie.tif", preset="instant").denoised
    )


def test_a_full_disk_leaves_no_half_file_and_keeps_earlier_results(monkeypatch, capsys):
    main(["in", *QUICK])
    before, imwrite = {name: Path("out", name).read_bytes() for name in written()}, tifffile.imwrite

    def full(path, *arguments, **options):
        imwrite(path, *arguments, **options)
        if len(glob.glob("out/.partial-*/new")) == 3:  # the report and both images
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(tifffile, "imwrite", full)
    assert main(["in", *QUICK, "--plane-by-plane", "--overwrite"]) == 1
    assert "space" in capsys.readouterr().err
    assert {name: Path("out", name).read_bytes() for name in written() if name[0] != "."} == before


def test_a_bad_destination_is_found_before_the_work(movie, monkeypatch, capsys):
    monkeypatch.setattr(Job, "run", lambda *_: pytest.fail("the work began"))
    assert main(["in", "-o", "in/movie.tif/out"]) == 1
    assert "Cannot write" in capsys.readouterr().err
    with Destination(Path("out"), "image").locked(), pytest.raises(OSError, match="Another run"):
        run(movie, out="out")
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(OSError, match="Make room"):
        run(movie, out="out")


def test_a_long_wait_is_announced_once_and_not_from_the_slow_first_steps(capsys):
    def after(done):
        return Progress("Learning", done, 100_000, (0.3 + 0.01 * done) / done * (100_000 - done))

    follow(map(after, range(5, 100_001, 5)), "cells.tif")
    assert capsys.readouterr().err == "cells.tif: learning will take about 0:17:38.\n"  # it takes 0:16:40


def test_a_terminal_gets_a_progress_bar(movie, monkeypatch, capsys):
    run(movie, steps=2)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run(movie, steps=2)
    shown = capsys.readouterr().err
    assert all(words in shown for words in ("learning 100%", "denoising 100%", "left"))


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import napari_bnn_denoise.command.main, napari_bnn_denoise.widget.panel", ["torch"]),
        (
            "import napari_bnn_denoise.pretraining.__main__; napari_bnn_denoise.run('in/movie.tif', steps=1)",
            ["napari", "qtpy", "dask", "zarr", "matplotlib", "torch._dynamo"],
        ),
    ],
)
def test_heavy_imports_wait_until_they_are_needed(code, absent):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not set(absent) & set(loaded.split())


def test_together_survives_a_damaged_file_and_does_not_learn_twice(movie, monkeypatch, capsys):
    tifffile.imwrite("in/damaged.tif", movie[0], compression="zlib")
    Path("in/damaged.tif").write_bytes(Path("in/damaged.tif").read_bytes()[:-300] + bytes(300))
    arguments = ["in", "-o", "out", "--together", "--steps", "2"]
    assert main(arguments) == 1
    assert "1 of 2 failed" in capsys.readouterr().err
    monkeypatch.setattr(Trainer, "step", lambda _: pytest.fail("it learnt again"))
    main(arguments)
    assert "movie: already done" in capsys.readouterr().out


def test_a_folder_stack_ignores_its_own_results(movie, capsys):
    shutil.copy("in/movie.tif", "in/movie2.tif")
    for _ in range(2):
        assert main(["in", "--stack", "-o", "in", "--preset", "instant"]) == 0
    assert "already done" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("stage", "steps_again"), [((Trainer, "step"), 3), ((Sampler, "estimate"), 0), ((tifffile, "imwrite"), 0)]
)
@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_fault_at_any_stage_leaves_no_final_file_and_loses_no_model(stage, steps_again, fault, monkeypatch):
    def fail(*_, **__):
        raise fault

    with monkeypatch.context() as patch:
        patch.setattr(*stage, fail)
        assert main(["in", "-o", "out", "--steps", "3"]) in (1, 130)
    assert all(name.startswith(".") for name in written())
    steps, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda self: steps.append(1) or step(self))
    assert main(["in", "-o", "out", "--steps", "3"]) == 0
    assert (len(steps), len(written())) == (steps_again, 3)


def test_a_read_only_folder_is_found_before_the_work(monkeypatch, capsys):
    def refuse(**_):  # permissions would not stop an administrator
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr("tempfile.TemporaryFile", refuse)
    monkeypatch.setattr(Job, "run", lambda *_: pytest.fail("the work began"))
    assert main(["in", *QUICK]) == 1
    assert "Cannot write to the folder out: Permission denied" in capsys.readouterr().err


def test_overwriting_in_another_format_leaves_no_stale_images():
    main(["in", *QUICK])
    main(["in", *QUICK, "--format", "zarr", "--plane-by-plane", "--overwrite"])
    assert not glob.glob("out/*.tif")


def test_together_does_not_learn_a_model_that_it_could_not_use(movie, monkeypatch, capsys):
    assert main(["in", "-o", "out", "--together", "--steps", "1"]) == 0
    tifffile.imwrite("in/more.tif", movie[0])
    monkeypatch.setattr(Trainer, "step", lambda _: pytest.fail("the work began"))
    assert main(["in", "-o", "out", "--together", "--steps", "1"]) == 1
    assert "another model" in capsys.readouterr().err


def test_long_names_and_the_home_folder(movie, monkeypatch, capsys):
    os.rename("in/movie.tif", f"in/{'像' * 75}.tif")
    Path("in/other.nd2").touch()
    assert main(["in", *QUICK]) == 0
    assert "other.nd2" in capsys.readouterr().err
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, os.path.abspath("out"))
    run(movie, preset="instant").model.save("~/saved")
    run(movie, model="~/saved")
    assert Path("out/saved").exists()


def test_together_learns_from_both_kinds_of_alternating_files(movie, monkeypatch):
    monkeypatch.setattr("napari_bnn_denoise.command.batch.MOST_TOGETHER", 4)
    names, gather = [], Study.gather_lessons
    monkeypatch.setattr(
        Study, "gather_lessons", lambda self, stacks: names.extend(item.name for item in stacks) or gather(self, stacks)
    )
    os.mkdir("pairs")
    for number in range(8):
        tifffile.imwrite(f"pairs/cell{number // 2}_ch{number % 2}.tif", movie[0])
    assert main(["pairs", "-o", "out", "--together", "--steps", "1"]) == 0
    assert (len(names), {name[-1] for name in names}) == (4, {"0", "1"})
