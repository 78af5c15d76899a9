"""Whether a record's boxes are those of its picture."""

from PIL import Image

from uvlp.data.readers.img2dataset import original_size, unpadded
from uvlp.data.readers.pictures import PictureFile, lies_on_its_side, read_picture, upright_size
from uvlp.data.records import Record, same_shape
from uvlp.data.skips import Faulty, Misfit


def size_for_boxes(file: PictureFile) -> tuple[int, int]:
    """The size to assume for boxes that come with none."""
    size, original = upright_size(file), original_size(file)
    if original and original != size:
        raise Faulty(
            "the boxes may be for the picture before it was resized",
            f"{file} was {original[0]} x {original[1]}; give the boxes' sizes in a .hw.tsv",
        )
    return size


def _without_padding(file: PictureFile, record: Record, size: tuple[int, int]) -> Image.Image:
    """For a picture that is not of its record's shape, which only padding excuses."""
    drawn_on, original = (record.width, record.height), original_size(file)
    if original and same_shape(original, drawn_on):  # noqa: SIM102
        if picture := unpadded(read_picture(file)[0], original):
            return picture
    detail = (
        f"{record.image} is {size[0]} x {size[1]} when upright, but its record says "
        f"{record.width:g} x {record.height:g}; give boxes in pixels of the upright picture"
    )
    if same_shape(size, drawn_on[::-1]) and lies_on_its_side(file):
        raise Faulty("the record ignores the picture's EXIF rotation", detail)
    raise Misfit("the boxes are for a picture of another shape", detail)


def fitting_picture(
    file: PictureFile, record: Record, at_least: int
) -> tuple[Image.Image, tuple[int, int], str]:
    """The picture that the boxes were drawn on, its full size, and what had to be corrected."""
    picture, upright = read_picture(file, at_least)
    if not same_shape(upright, (record.width, record.height)):
        picture = _without_padding(file, record, upright)
        return picture, picture.size, "img2dataset's padding cut off the picture"
    is_copy = upright != (record.width, record.height)
    return picture, upright, "boxes scaled to a resized copy of their picture" * is_copy
