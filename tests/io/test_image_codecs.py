"""What torchvision.io calls. tests/packages compares it with the real thing."""

import pytest

import steppe

codecs = steppe.ops.image


def gradient_image(channels):
    return (steppe.arange(channels * 6 * 8).view(channels, 6, 8) + 50).byte()


@pytest.mark.parametrize("channels", [1, 3])
def test_a_png_keeps_every_value(channels, tmp_path):
    image, path = gradient_image(channels), str(tmp_path / "a.png")
    codecs.write_file(path, codecs.encode_png(image, 6))
    assert codecs.decode_image(codecs.read_file(path), 0, False).equal(image)


def test_a_mode_chooses_the_channels():
    png, jpeg = codecs.encode_png(gradient_image(3), 1), codecs.encode_jpeg(gradient_image(3), 95)
    assert [len(codecs.decode_png(png, mode, False)) for mode in range(5)] == [3, 1, 2, 3, 4]
    assert [len(codecs.decode_jpeg(jpeg, mode, True)) for mode in (0, 1, 3)] == [3, 1, 3]


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("read_file", ("no such file.png",), "No such file"),
        ("decode_image", (steppe.zeros(0).byte(), 0, False), "JPEG or PNG"),
        ("decode_png", (codecs.encode_png(gradient_image(3), 0)[:99], 0, False), "truncated"),
        ("decode_jpeg", (codecs.encode_png(gradient_image(3), 0), 0, False), "JPEG data"),
        ("decode_jpeg", (codecs.encode_jpeg(gradient_image(3), 75), 4, False), "alpha"),
        ("decode_gif", (steppe.zeros(9),), "uint8"),
        ("encode_jpeg", (gradient_image(2), 75), "1 or 3 channels"),
        ("encode_png", (gradient_image(1), 10), "from 0 to 9"),
    ],
)
def test_bad_input(name, args, message):
    with pytest.raises(RuntimeError, match=f"{name}: .*{message}"):
        getattr(codecs, name)(*args)
