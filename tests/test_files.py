import os
import struct
import tracemalloc

import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_bnn_denoise import run
from napari_bnn_denoise.command.inputs import list_items, with_archives
from napari_bnn_denoise.stacks import read_tiff, writing
from napari_bnn_denoise.stacks.calibration import Calibration, in_base_units
from napari_bnn_denoise.stacks.opening import open_stack
from napari_bnn_denoise.stacks.stack import Stack

MOVIE = np.random.default_rng(0).poisson(300, (6, 40, 48)).astype(np.uint16)
NAMES = ('<b>GFP</b> & "α"', "=DAPI")


def ome_image(number, frames, files):
    parts = (
        f'<TiffData FirstT="{time}" IFD="0" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        for time, name in files
    )
    return (
        f'<Image ID="Image:{number}"><Pixels ID="Pixels:{number}" DimensionOrder="XYCZT" Type="uint16" SizeX="48" '
        f'SizeY="40" SizeC="1" SizeZ="1" SizeT="{frames}"><Channel ID="Channel:0" SamplesPerPixel="1"/>'
        f"{''.join(parts)}</Pixels></Image>"
    )


def write_ome(path, plane, images):
    head = f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{path.name}">'
    tifffile.imwrite(path, plane, description=f'<?xml version="1.0"?>{head}{"".join(images)}</OME>', metadata=None)


def pixels(stack):
    return stack.data[(slice(None),) * len(stack.shape)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"imagej": True},
        {"ome": True},
        {"bigtiff": True},
        {"byteorder": ">"},
        {"compression": "lzw", "predictor": True},
        {"tile": (16, 16), "compression": "zstd"},
        {"metadata": None},
        {"truncate": True},
        {"imagej": True, "truncate": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("small", [2**24, 0])
def test_every_flavour_of_tiff_reads_the_same(tmp_path, options, small, monkeypatch):
    monkeypatch.setattr(read_tiff, "LARGEST_WHOLE_PAGE", small)
    tifffile.imwrite(path := tmp_path / "célula 細胞.tif", MOVIE, **options)
    stack = open_stack(path)
    np.testing.assert_array_equal(pixels(stack), MOVIE)
    assert stack.name == "célula 細胞"
    assert not any("cut" in note or "claims" in note for note in stack.notes)


def test_a_stack_saved_page_by_page_is_one_stack(tmp_path):
    for plane in MOVIE:
        tifffile.imwrite(tmp_path / "pages.tif", plane, append=True)
    np.testing.assert_array_equal(pixels(open_stack(tmp_path / "pages.tif")), MOVIE)


def test_a_folder_is_stacked_by_the_numbers_in_its_names(tmp_path):
    for time, frame in zip((1, 2, 10), MOVIE.reshape(3, 2, 40, 48), strict=True):
        for channel, plane in enumerate(frame):
            tifffile.imwrite(tmp_path / f"cell7_t{time}_ch{channel}.TIF", plane)
    (tmp_path / "._cell7_t1_ch0.TIF").write_text("left by macOS")
    stack = open_stack(tmp_path)
    assert stack.axes == "TCYX"
    np.testing.assert_array_equal(pixels(stack), MOVIE.reshape(3, 2, 40, 48))
    tifffile.imwrite(tmp_path / "cell7_t2_ch1.TIF", MOVIE[0, :9])
    with pytest.raises(ValueError, match="alike"):
        run(tmp_path, preset="instant")


def test_an_ome_set_in_several_files_opens_whole(tmp_path):
    image = ome_image(0, 6, [(time, f"{time}.ome.tif") for time in range(6)])
    for time, plane in enumerate(MOVIE):
        write_ome(tmp_path / f"{time}.ome.tif", plane, [image])
    for path in (tmp_path, tmp_path / "3.ome.tif"):
        stack = open_stack(path)
        np.testing.assert_array_equal(pixels(stack), MOVIE)
        assert (stack.axes, len(stack.files)) == ("TYX", 6)


def test_series_must_be_chosen_and_pyramids_give_full_resolution(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "two.ome.tif") as tiff:
        tiff.write(MOVIE[0], subifds=1, metadata={"PhysicalSizeX": 200, "PhysicalSizeXUnit": "nm"})
        tiff.write(MOVIE[0, ::2, ::2], subfiletype=1)
        tiff.write(MOVIE[1])
    with pytest.raises(ValueError, match="series=0 to 1"):
        open_stack(path)
    first, second = (open_stack(path, series=number) for number in range(2))
    assert (first.shape, first.calibration.steps, second.name) == ((40, 48), {"X": 0.2}, "two_s1")
    np.testing.assert_array_equal(pixels(second), MOVIE[1])


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "metadata": {"axes": "TYX"}},
        {"compression": "zlib"},
        {"compression": "zlib", "metadata": None},
        {},
    ],
    ids=str,
)
def test_a_cut_file_gives_its_whole_planes_and_says_so(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "cut.tif", MOVIE, **options)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * 0.7)])
    stack = open_stack(path)
    assert any("whole" in note for note in stack.notes)
    assert len(stack.shape) == 3
    assert 3 <= stack.shape[0] < 6
    np.testing.assert_array_equal(pixels(stack), MOVIE[: stack.shape[0]])


def test_files_without_a_whole_image_are_refused(tmp_path):
    tifffile.imwrite(path := tmp_path / "bad.tif", MOVIE[0], metadata=None)
    whole = path.read_bytes()
    with tifffile.TiffFile(path) as tiff:
        sizes = [tiff.pages[0].tags[name].valueoffset for name in ("ImageWidth", "ImageLength", "RowsPerStrip")]
    boastful = bytearray(whole)
    for offset in sizes:
        struct.pack_into("<I", boastful, offset, 10**9)
    for content, message in (
        (b"", "not a TIFF"),
        (b"some text here", "not a TIFF"),
        (whole[:2000], "cut short"),
        (whole[:20], "cut short"),
        (boastful, "limits"),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            run(path)


@pytest.mark.parametrize(
    ("axis", "unit", "step"),
    [
        ("X", "\\u00B5m", 2),
        ("X", "μm", 2),
        ("X", "Microns", 2),
        ("X", "nanometre", 0.002),
        ("X", "inch", 0),
        ("X", "pixel", 0),
        ("T", "ms", 0.002),
        ("T", "minutes", 120),
    ],
)
def test_units_as_people_spell_them(axis, unit, step):
    assert in_base_units(axis, "2", unit) == pytest.approx(step)


@pytest.mark.parametrize(
    ("axes", "write"),
    [
        ("TZCYX", writing.write_tiff),
        ("CTZYX", writing.write_tiff),
        ("RTCYX", writing.write_tiff),
        ("TRZCYX", writing.write_tiff),
        ("TCZYX", writing.write_zarr),
    ],
)
@pytest.mark.parametrize("tiled", [False, True])
def test_results_keep_axes_and_calibration(tmp_path, axes, write, tiled, random, monkeypatch):
    if tiled:
        monkeypatch.setattr(writing, "LARGEST_PLANE", 0)
        monkeypatch.setattr(writing, "TILE", 16)
    data = random.random([{"R": 2, "T": 3, "Z": 4, "C": 2, "Y": 20, "X": 35}[axis] for axis in axes], np.float32)
    calibration = Calibration({"X": 0.25, "Y": 0.5, "T": 30} | ({"Z": 1.5} if "Z" in axes else {}), NAMES)
    write(Stack(data, axes, calibration=calibration), tmp_path / "saved", data.dtype)
    stack = open_stack(tmp_path / "saved")
    assert (stack.axes, stack.calibration) == (axes, calibration)
    np.testing.assert_array_equal(pixels(stack), data)


def test_rgb_and_plain_zarr(tmp_path):
    zarr.save_array(tmp_path / "rgb.zarr", MOVIE[:3].transpose(1, 2, 0))
    result = run(tmp_path / "rgb.zarr", preset="instant")
    np.testing.assert_array_equal(tifffile.imread(result.save(tmp_path)[0]), result.denoised)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u8"])
def test_integer_output_is_rounded_and_clipped(tmp_path, dtype):
    writing.write_tiff(Stack(np.array([[-0.7, 0.6, 1e30, np.nan]]), "YX"), tmp_path / "a.tif", np.dtype("u1"))
    assert tifffile.imread(tmp_path / "a.tif").ravel().tolist() == [0, 1, 255, 0]
    result = run((MOVIE[0] > 320).astype(dtype), preset="instant")
    saved = tifffile.imread(result.save(tmp_path, keep_dtype=True)[0])
    assert saved.dtype == dtype
    np.testing.assert_array_equal(saved, result.denoised.round().clip(0))


def test_saving_replaces_nothing_unasked(instant, tmp_path):
    paths = instant.save(tmp_path)
    assert [path.name for path in paths] == [
        f"image_{end}" for end in ("denoised.tif", "uncertainty.tif", "noise_variance.tif", "report.json")
    ]
    with pytest.raises(FileExistsError, match="overwrite"):
        instant.save(tmp_path)
    assert instant.save(tmp_path, overwrite=True) == paths
    assert sorted(tmp_path.iterdir()) == sorted(paths)


@pytest.mark.parametrize("axes", ["RTZCYX", "TZCYXS", "CZRTXY", "SYXT"])
def test_streamed_planes_stay_in_their_places(tmp_path, axes):
    sizes = [{"Y": 5, "X": 6, "T": 3}.get(axis, 2) for axis in axes]
    planes = [1 if axis in "YX" else size for axis, size in zip(axes, sizes, strict=True)]
    data = np.broadcast_to(np.arange(np.prod(planes)).reshape(planes), sizes)
    np.testing.assert_array_equal(run(data, axes, preset="instant", out=tmp_path).denoised, data)


def test_each_position_of_an_ome_set_comes_from_its_own_file(tmp_path):
    images = [ome_image(number, 1, [(0, f"{number}.ome.tif")]) for number in range(3)]
    for number in range(3):
        write_ome(tmp_path / f"{number}.ome.tif", MOVIE[number], images)
    items = list_items(sorted(tmp_path.iterdir()), None)
    np.testing.assert_array_equal([pixels(open_stack(item.path, series=item.series)) for item in items], MOVIE[:3])
    with pytest.raises(ValueError, match="several series"):
        open_stack(tmp_path)


def test_a_dropped_frame_does_not_end_the_movie(tmp_path):
    kept = [0, 1, 3, 4]
    for time in kept:
        write_ome(tmp_path / f"{time}.ome.tif", MOVIE[time], [ome_image(0, 6, [(at, f"{at}.ome.tif") for at in kept])])
    result = run(tmp_path / "0.ome.tif", preset="instant")
    assert result.denoised.mean((1, 2)) == pytest.approx([300, 300, 0, 300, 300], abs=2)
    assert "holds 4 whole" in result.report.notes[0]


def test_broken_ome_metadata_leaves_a_plain_tiff(tmp_path):
    write_ome(tmp_path / "a.ome.tif", MOVIE[0], ['<Image Name="this & that"/>'])
    np.testing.assert_array_equal(pixels(open_stack(tmp_path / "a.ome.tif")), MOVIE[0])


def test_a_folder_with_a_file_missing_is_not_interleaved(tmp_path):
    for number, plane in enumerate(MOVIE[:5]):
        tifffile.imwrite(tmp_path / f"a_t{number // 2}_c{number % 2}.tif", plane)
    with pytest.raises(ValueError, match="3 × 2 files, but there are 5"):
        open_stack(tmp_path)


@pytest.mark.parametrize("said", ["state.acq.numberOfChannelsSave=2", "a=1\nscanimage.SI4.channelsSave = [1;3]"])
@pytest.mark.parametrize("pages", [6, 5])
def test_the_channels_of_older_scanimage_files_are_told_apart(tmp_path, said, pages):
    with tifffile.TiffWriter(path := tmp_path / "scan.tif") as tiff:
        for plane in MOVIE[:pages]:
            tiff.write(plane, description=said, metadata=None)
    stack = open_stack(path)
    assert stack.axes == "TCYX"
    np.testing.assert_array_equal(pixels(stack), MOVIE.reshape(3, 2, 40, 48)[: pages // 2])


def test_a_file_of_many_series_is_not_parsed_again_for_each(tmp_path, monkeypatch):
    with tifffile.TiffWriter(path := tmp_path / "plate.ome.tif") as tiff:
        for plane in MOVIE:
            tiff.write(plane, compression="zlib")
    opened, parse = [], read_tiff._open
    monkeypatch.setattr(read_tiff, "_open", lambda path: opened.append(parse(path)) or opened[-1])
    stacks = [archive.open(item.series) for item, archive in with_archives(list_items([path], None))]
    np.testing.assert_array_equal([pixels(stack) for stack in stacks], MOVIE)
    assert [tiff.filehandle.closed for tiff in opened] == [True, False]


@given(
    options=st.sampled_from([{}, {"imagej": True}, {"ome": True}, {"truncate": True}, {"byteorder": ">"}]),
    compression=st.sampled_from([None, "zlib"]),
    share=st.floats(0.25, 0.999),
)
@settings(max_examples=120)
def test_a_hyperstack_cut_anywhere_keeps_its_whole_planes(tmp_path_factory, options, compression, share):
    path, planes = tmp_path_factory.mktemp("cut") / "cut.tif", MOVIE.reshape(2, 3, 40, 48)
    compression = None if "truncate" in options else compression
    tifffile.imwrite(
        path, planes, compression=compression, photometric="minisblack", metadata={"axes": "ZCYX"}, **options
    )
    size = int(path.stat().st_size * share)
    with tifffile.TiffFile(path) as tiff:
        start = tiff.series[0].dataoffset
        ends = [page.dataoffsets[-1] + page.databytecounts[-1] for page in tiff.pages]
    whole = min((size - start) // MOVIE[0].nbytes, 6) if start else sum(end <= size for end in ends)
    os.truncate(path, size)
    stack = open_stack(path)
    read = pixels(stack).reshape(-1, 40, 48)
    np.testing.assert_array_equal(read[:whole], MOVIE[:whole])
    assert not read[whole:].any()
    assert stack.notes or (whole == 6 and (stack.axes == "ZCYX" or stack.guessed))
    assert "ome" in options or stack.axes == ("ZCYX" if whole > 3 else "CYX" if whole > 1 else "YX")


def test_a_cut_within_a_page_header_keeps_the_planes_before_it(tmp_path):
    tifffile.imwrite(path := tmp_path / "cut.tif", MOVIE, compression="zlib")
    with tifffile.TiffFile(path) as tiff:
        cuts = [(number, tiff.pages[number].offset + depth) for number in (4, 1) for depth in (60, 1)]
    for number, size in cuts:
        os.truncate(path, size)
        np.testing.assert_array_equal(pixels(open_stack(path)), MOVIE[:number].squeeze())


def test_a_boastful_ome_header_is_refused_before_any_allocation(tmp_path):
    write_ome(path := tmp_path / "a.ome.tif", MOVIE[0], [ome_image(0, 2 * 10**7, [(0, "a.ome.tif")])])
    tracemalloc.start()
    with pytest.raises(ValueError, match="limits"):
        open_stack(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7


@pytest.mark.parametrize(
    ("names", "axes"),
    [
        ([f"img_w{channel}_t{time}" for channel in ("1DAPI", "2GFP") for time in (8, 9, 10)], "CT"),
        ([f"img_t{time}_{channel}" for time in (8, 9, 10) for channel in ("Cy5", "DAPI")], "TC"),
        ([f"img-z{depth}-{channel}" for depth in (8, 9, 10) for channel in ("Cy5", "DAPI")], "ZC"),
        ([f"t{time}z{depth}" for time in range(2) for depth in range(3)], "TZ"),
        ([f"cam_10-0{time // 2}-{time % 2 * 3}0" for time in range(6)], "T"),
        ([f"img_{time / 2:.1f}s" for time in range(6)], "T"),
        ([f"z{depth / 4:g}um" for depth in range(6)], "Z"),
        ([f"z{depth}" for depth in range(-3, 3)], "Z"),
        ([f"cell-{number}" for number in range(7, 13)], "T"),
        (["img", "img-1", "img-2", "img-9", "img-10", "img-11"], "T"),
        (["cell_1", "cell_2", "cell_2b", "cell_3", "cell_10", "cell_11"], "T"),
        ([f"exp1.{number}" for number in range(7, 13)], "T"),
        ([f"im_t{time}_{channel}" for time in range(3) for channel in ("Alexa_568", "GFP")], "TC"),
        ([f"im_00{number}_t{number // 2}_c{number % 2}" for number in range(6)], "TC"),
        ([f"img_00{number}_{channel}" for number, channel in enumerate(["DAPI", "GFP"] * 3)], "TC"),
        ([f"img_ch{number % 2}_{number + 8}" for number in range(6)], "TC"),
        ([f"cell_t00{time}_{'pre' if time < 3 else 'post'}" for time in range(6)], "T"),
        ([f"cell_t00{time}_{'pre' if time < 2 else 'post'}" for time in range(6)], "T"),
        ([f"2024-01-0{1 + hour // 24}T{hour % 24:02}-00" for hour in range(20, 26)], "T"),
        ([f"im_0{time // 2}h{time % 2 * 3}0m" for time in range(6)], "T"),
    ],
)
def test_folders_as_programs_name_them(tmp_path, names, axes):
    for name, plane in zip(names, MOVIE, strict=True):
        tifffile.imwrite(tmp_path / f"{name}.tif", plane)
    stack = open_stack(tmp_path)
    assert stack.axes == axes + "YX"
    np.testing.assert_array_equal(pixels(stack).reshape(MOVIE.shape), MOVIE)


def test_a_cut_file_of_several_images_invents_no_planes(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "cut.tif") as tiff:
        tiff.write(MOVIE[0, :8, :10])
        tiff.write(MOVIE, compression="zlib")
    os.truncate(path, int(0.8 * path.stat().st_size))
    stack = open_stack(path)
    np.testing.assert_array_equal(pixels(stack), MOVIE[0, :8, :10])
    assert "left out" in stack.notes[-1]


def test_a_cut_file_of_appended_time_points_keeps_its_channels(tmp_path):
    for frame in MOVIE.reshape(3, 2, 40, 48):
        tifffile.imwrite(path := tmp_path / "cut.tif", frame, append=True, compression="zlib", metadata={"axes": "CYX"})
    os.truncate(path, int(0.9 * path.stat().st_size))
    np.testing.assert_array_equal(pixels(open_stack(path)), MOVIE.reshape(3, 2, 40, 48)[:2])


@pytest.mark.parametrize(
    ("names", "axes"),
    [(["t0", "t1"], "TZ"), (["t0_ch1", "t0_ch2", "t1_ch1", "t1_ch2"], "TCZ"), (["z0", "z1"], "ZT")],
)
def test_the_names_in_a_folder_outrank_a_guess_about_its_pages(tmp_path, names, axes):
    for name in names:
        tifffile.imwrite(tmp_path / f"cell_{name}.tif", MOVIE, metadata=None)
    assert open_stack(tmp_path).axes == axes + "YX"


def test_each_file_of_a_folder_names_its_own_channel(tmp_path):
    for time in range(3):
        for name in ("GFP", "brightfield"):
            metadata = {"axes": "YX", "Channel": {"Name": [name]}}
            tifffile.imwrite(tmp_path / f"cell_{name}_t{time}.ome.tif", MOVIE[0], metadata=metadata)
    assert open_stack(tmp_path).calibration.channel_names == ("brightfield", "GFP")


def test_a_shorter_last_file_is_refused_before_any_work(tmp_path):
    for number, length in enumerate((6, 6, 5)):
        tifffile.imwrite(tmp_path / f"movie_{number}.tif", MOVIE[:length])
    with pytest.raises(ValueError, match=r"movie_2\.tif is"):
        open_stack(tmp_path)
