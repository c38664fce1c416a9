"""Images as people have them."""

import struct
import zlib

import cv2
import numpy as np
import pytest

from cnnc import BadInput
from cnnc.runtime.pictures import open_pictures

RGB = np.kron(np.random.default_rng(0).integers(256, size=(2, 3, 3)), np.ones((16, 16, 1)))
RGB = RGB.astype(np.uint8)
GREY = RGB[:, :, :1].repeat(3, axis=2)


def encoded(suffix, picture):
    return cv2.imencode(suffix, picture)[1].tobytes()


def with_orientation(jpeg, orientation):
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, orientation, 0, 0)
    return jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + jpeg[2:]


BGR = RGB[:, :, ::-1]
FILES = {
    "alpha.png": (encoded(".png", np.dstack([BGR, np.full_like(BGR[..., 0], 200)])), RGB),
    "sixteen bits.PNG": (encoded(".png", BGR * np.uint16(257)), RGB),
    "sixteen bits.tiff": (encoded(".tiff", BGR * np.uint16(257)), RGB),
    "gris é.png": (encoded(".png", RGB[:, :, 0]), GREY),
    "really a png.JPG": (encoded(".png", BGR), RGB),
    "upright.jpeg": (with_orientation(encoded(".jpg", np.rot90(RGB[:, :, 0])), 6), GREY),
    "upside down.jfif": (with_orientation(encoded(".jpg", RGB[::-1, ::-1, 0]), 3), GREY),
}


@pytest.mark.parametrize("name", FILES)
def test_an_image_comes_upright_as_rgb_bytes(name, tmp_path):
    data, wanted = FILES[name]
    for stray in ("._" + name, "Thumbs.db"):
        (tmp_path / stray).write_text("stray")
    (tmp_path / "folder.png").mkdir()
    (tmp_path / name).write_bytes(data)
    (got,) = open_pictures(str(tmp_path))
    assert got.dtype == np.uint8
    np.testing.assert_allclose(got.astype(int), wanted, atol=2)


def _huge_png():
    png, header = (
        encoded(".png", RGB),
        b"IHDR" + struct.pack(">II5B", 60_000, 60_000, 8, 2, 0, 0, 0),
    )
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (encoded(".png", RGB)[:-60], "cut short"),
        (encoded(".jpg", RGB)[:-60], "cut short"),
        (_huge_png(), "too many pixels"),
    ],
    ids=["png", "jpeg", "huge"],
)
def test_a_damaged_image_is_refused(data, cause, tmp_path):
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(BadInput, match=cause):
        list(open_pictures(str(tmp_path)))
