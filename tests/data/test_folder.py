import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from hcore_init.data.image_decoding import ImageFormat, decode_image
from hcore_init.errors import UserError

RED = (200, 30, 30)
WHITE = (255, 255, 255)


@pytest.fixture
def save_image(tmp_path):
    """Save an image under tmp_path/pets. An integer gives a uniform grayscale image of that value."""

    def save_under_root(relative_path, image, **options):
        path = tmp_path / "pets" / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(image, int):
            image = Image.new("L", (8, 6), image)
        image.save(path, **options)
        return path

    return save_under_root


@pytest.fixture
def image_directory(save_image, tmp_path):
    for split_name in ("train", "val"):
        save_image(f"{split_name}/cat/1.png", 10)
        save_image(f"{split_name}/dog/1.png", 250)
    return tmp_path / "pets"


def list_class_and_mean_pairs(data, split):
    samples = zip(split.targets, split.inputs, strict=True)
    return sorted((data.classes[target], int(image.float().mean().round())) for target, image in samples)


def encode_16_bit_png(pixels):
    """Pillow cannot write 16-bit color. `pixels` is [height, width, channels]."""

    def encode_chunk(chunk_type, body):
        return struct.pack(">I", len(body)) + chunk_type + body + struct.pack(">I", zlib.crc32(chunk_type + body))

    height, width, channel_count = pixels.shape
    color_type = {1: 0, 2: 4, 3: 2, 4: 6}[channel_count]
    header = struct.pack(">IIBBBBB", width, height, 16, color_type, 0, 0, 0)
    scanlines = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    chunks = [(b"IHDR", header), (b"IDAT", zlib.compress(scanlines)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(encode_chunk(*chunk) for chunk in chunks)


def test_mixed_formats_and_system_files(load_dataset, save_image, image_directory, caplog):
    save_image("train/cat/PHOTO.JPG", Image.new("RGB", (40, 30), (20, 20, 20)))
    save_image("train/cat/2019/rgba.PNG", Image.new("RGBA", (5, 9), (30, 30, 30, 255)))
    save_image("train/dog/palette.gif", Image.new("RGB", (8, 6), (240, 240, 240)).quantize())
    save_image("train/dog/wrong suffix.jpeg", 230, format="PNG")
    for name in (".DS_Store", "cat/Thumbs.db", "cat/._PHOTO.JPG", ".ipynb_checkpoints/1.png", "dog/2.heic"):
        (image_directory / "train" / name).parent.mkdir(exist_ok=True)
        (image_directory / "train" / name).write_bytes(b"not an image")
    (image_directory / "train/empty").mkdir()
    (image_directory / "train/cat/cycle").symlink_to(image_directory / "train/cat")

    data = load_dataset("folder", path=image_directory)
    assert data.classes == ("cat", "dog") and data.validation is None
    assert data.train.inputs.shape == (6, 3, 6, 8) and data.train.inputs.dtype == torch.uint8
    expected = [("cat", 10), ("cat", 20), ("cat", 30), ("dog", 230), ("dog", 240), ("dog", 250)]
    assert list_class_and_mean_pairs(data, data.train) == expected
    assert list_class_and_mean_pairs(data, data.test) == [("cat", 10), ("dog", 250)]
    assert "Skipped 1 file(s)" in caplog.text and "2.heic" in caplog.text
    std, mean = torch.std_mean(data.normalize(data.train.inputs), (0, 2, 3), correction=0)
    torch.testing.assert_close((mean, std), (torch.zeros(3), torch.ones(3)))


@pytest.mark.parametrize(
    ("file_name", "image", "expected_color"),
    [
        ("cmyk.jpg", Image.new("RGB", (4, 4), RED).convert("CMYK"), RED),
        ("palette.png", Image.new("RGB", (4, 4), RED).quantize(), RED),
        ("large.jpg", Image.new("RGB", (400, 300), RED), RED),
        ("photo.webp", Image.new("RGB", (4, 4), RED), RED),
        ("photo.ppm", Image.new("RGB", (4, 4), RED), RED),
        ("photo.tif", Image.new("RGB", (4, 4), RED), RED),
        ("transparent.png", Image.new("RGBA", (4, 4), (0, 0, 0, 0)), WHITE),
        ("transparent_palette.png", Image.new("RGBA", (4, 4), (0, 0, 0, 0)).quantize(), WHITE),
        ("translucent.png", Image.new("LA", (4, 4), (0, 128)), (127, 127, 127)),
        ("binary.bmp", Image.new("1", (4, 4), 1), WHITE),
    ],
)
def test_each_mode_decodes_to_displayed_color(save_image, file_name, image, expected_color):
    pixels = decode_image(save_image(file_name, image), ImageFormat(3, 2, 2))
    np.testing.assert_allclose(pixels.reshape(3, 4).T, [expected_color] * 4, atol=3)


@pytest.mark.parametrize("max_value", [200, 4095, 65535])
@pytest.mark.parametrize(("suffix", "channel_count"), [("png", 1), ("tif", 1), ("pgm", 1), ("png", 3)])
def test_16_bit_values_are_preserved(load_dataset, save_image, tmp_path, suffix, channel_count, max_value):
    images = np.random.default_rng(0).integers(0, max_value + 1, (4, 6, 8, channel_count), np.uint16)
    for pixels, directory in zip(images, ("train/a", "train/b", "test/a", "test/b"), strict=True):
        path = save_image(f"{directory}/1.{suffix}", Image.fromarray(pixels[..., 0]))
        if channel_count == 3:
            path.write_bytes(encode_16_bit_png(pixels))
    data = load_dataset("folder", path=tmp_path / "pets")
    np.testing.assert_array_equal(data.train.inputs[data.train.targets.argsort()], images[:2].transpose(0, 3, 1, 2))


def test_8_and_16_bit_files_share_one_scale(load_dataset, save_image, image_directory):
    save_image("train/dog/2.png", Image.new("I;16", (8, 6), 1000))
    save_image("train/dog/3.png", 0).write_bytes(encode_16_bit_png(np.full((6, 8, 4), [900, 900, 900, 65535])))
    save_image("train/dog/4.png", 0).write_bytes(encode_16_bit_png(np.zeros((6, 8, 4))))
    data = load_dataset("folder", path=image_directory, channels=1)
    expected = [("cat", 10 * 257), ("dog", 900), ("dog", 1000), ("dog", 250 * 257), ("dog", 65535)]
    assert list_class_and_mean_pairs(data, data.train) == expected


@pytest.mark.parametrize("content", [encode_16_bit_png(np.ones((2, 2, 2))), b"P6 2 2 65535\n" + bytes(24)])
def test_16_bit_layout_that_would_lose_bits_is_rejected(load_dataset, image_directory, content):
    (image_directory / "train/cat/2.png").write_bytes(content)
    with pytest.raises(UserError, match=r"2\.png: its 16-bit layout is not supported"):
        load_dataset("folder", path=image_directory)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_exif_orientation_applies_to_pixels_and_size(load_dataset, save_image, tmp_path, suffix):
    oriented_pixels = np.zeros((32, 16), np.uint8)
    oriented_pixels[:8, :8] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # a viewer rotates it clockwise
    for split_name in ("train", "test"):
        save_image(f"{split_name}/a/1.{suffix}", Image.fromarray(np.rot90(oriented_pixels)), exif=exif)
        save_image(f"{split_name}/b/1.{suffix}", Image.fromarray(np.rot90(~oriented_pixels)), exif=exif)
    train = load_dataset("folder", path=tmp_path / "pets").train
    np.testing.assert_allclose(train.inputs[train.targets.argmin(), 0], oriented_pixels, atol=3)


def test_other_aspect_ratio_is_center_cropped(save_image):
    pixels = np.zeros((4, 12), np.uint8)
    pixels[:, 4:8] = expected = np.arange(16).reshape(4, 4)
    decoded_pixels = decode_image(save_image("wide.png", Image.fromarray(pixels)), ImageFormat(1, 4, 4))
    np.testing.assert_array_equal(decoded_pixels[0], expected)


@pytest.mark.parametrize(
    ("options", "expected_shape"),
    [
        ({}, (1, 6, 8)),
        ({"max_side": 4}, (1, 3, 4)),
        ({"image_size": 5}, (1, 5, 5)),
        ({"image_size": [2, 9]}, (1, 2, 9)),
        ({"channels": 3}, (3, 6, 8)),
    ],
)
def test_shape_comes_from_data_or_options(load_dataset, image_directory, options, expected_shape):
    assert load_dataset("folder", path=image_directory, **options).input_shape == expected_shape


def test_class_missing_from_one_split_shifts_no_labels(load_dataset, save_image, image_directory):
    save_image("train/ant/1.png", 1)
    save_image("val/cow/1.png", 99)
    save_image("train/caf\xe9/1.png", 50)
    save_image("val/cafe\u0301/1.png", 51)
    data = load_dataset("folder", path=image_directory)
    assert data.classes == ("ant", "café", "cat", "cow", "dog")
    assert list_class_and_mean_pairs(data, data.train) == [("ant", 1), ("café", 50), ("cat", 10), ("dog", 250)]
    assert list_class_and_mean_pairs(data, data.test) == [("café", 51), ("cat", 10), ("cow", 99), ("dog", 250)]


def test_val_is_validation_split_if_test_exists(load_dataset, save_image, image_directory):
    save_image("Test/cat/1.png", 11)
    save_image("Test/dog/1.png", 251)
    data = load_dataset("folder", path=image_directory)
    assert list_class_and_mean_pairs(data, data.test) == [("cat", 11), ("dog", 251)]
    assert list_class_and_mean_pairs(data, data.validation) == [("cat", 10), ("dog", 250)]
    with pytest.raises(UserError, match=r"validation=0\.5 would replace"):
        load_dataset("folder", path=image_directory, validation=0.5)


def test_tiny_imagenet_layout_is_labeled_from_annotations(load_dataset, save_image, tmp_path, caplog):
    for index, class_name in enumerate(("n01", "n02")):
        save_image(f"train/{class_name}/images/{index}.JPEG", 100 + 100 * index)
        save_image(f"val/images/val_{index}.JPEG", 210 - 100 * index)
        save_image(f"test/images/test_{index}.JPEG", 150)
    annotations_path = tmp_path / "pets/val/val_annotations.txt"
    annotations_path.write_text("val_0.JPEG\tn02\t0\t0\t7\t5\nval_1.JPEG\tn01\t0\t0\t7\t5\n")
    data = load_dataset("folder", path=tmp_path / "pets")
    assert data.classes == ("n01", "n02") and data.validation is None
    assert list_class_and_mean_pairs(data, data.test) == [("n01", 110), ("n02", 210)]
    assert "test has no labels" in caplog.text

    annotations_path.write_text("val_0.JPEG\tn02\n")
    with pytest.raises(UserError, match=r"gives no class for .*val_1\.JPEG"):
        load_dataset("folder", path=tmp_path / "pets")
    annotations_path.unlink()
    with pytest.raises(UserError, match="val has no images in class directories"):
        load_dataset("folder", path=tmp_path / "pets")


def test_test_split_without_shared_class_is_rejected(load_dataset, save_image, image_directory):
    save_image("test/unknown/1.png", 11)
    save_image("test/unknown/2.png", 251)
    with pytest.raises(UserError, match="test split shares no class"):
        load_dataset("folder", path=image_directory)


@pytest.mark.parametrize("byte_count", [0, 30, 2000])
@pytest.mark.parametrize("file_name", ["truncated.jpg", "truncated.png"])
def test_truncated_image_is_named(load_dataset, save_image, image_directory, file_name, byte_count):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (99, 99), np.uint8))
    path = save_image(f"train/cat/{file_name}", image)
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(UserError, match=f"{file_name}.*Replace or remove it"):
        load_dataset("folder", path=image_directory)


def test_invalid_layout_error_describes_expected_layout(resolve_section, image_directory):
    with pytest.raises(UserError, match=r"train/CLASS/ and test/CLASS/.*Its subdirectories: cat, dog"):
        resolve_section("folder", path=image_directory / "train")


@pytest.mark.parametrize("option", [{"image_size": 0}, {"image_size": "64x64"}, {"channels": 4}, {"max_side": None}])
def test_invalid_option_is_named_before_loading(resolve_section, image_directory, option):
    with pytest.raises(UserError, match=f"dataset.{next(iter(option))}="):
        resolve_section("folder", path=image_directory, **option)


def test_memory_limit_is_checked_before_loading(resolve_section, image_directory, monkeypatch):
    monkeypatch.setenv("HCORE_DATA_LIMIT_GB", "1.5")
    with pytest.raises(UserError, match=r"4 images.*needs 1\.60 GB.*limit is 1\.50 GB.*dataset\.image_size"):
        resolve_section("folder", path=image_directory, image_size=20_000)
    assert resolve_section("folder", path=image_directory, image_size=19_000)["fingerprint"]
