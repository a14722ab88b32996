"""`read_video` against `cv2.VideoCapture` and torchcodec."""

import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from tests.support.videos import RGB, encoded
from tools import video_readers

ORDINARY = ["4:2:0, untagged", "4:2:0, BT.709", "4:2:0, BT.709, full range", "4:2:2"]


@pytest.mark.parametrize("name", ORDINARY)
@pytest.mark.parametrize(
    "reader", ["`cv2.VideoCapture`", pytest.param("torchcodec", marks=pytest.mark.peers)]
)
def test_ordinary_clips_give_the_same_bytes(reader, name, tmp_path):
    path = video_readers.write_clip(name, tmp_path)
    assert_array_equal(video_readers.by_samepix(path), video_readers.READERS[reader](path))


@pytest.mark.peers
@pytest.mark.parametrize("arguments", [{}, {"first": -17}, {"variable_rate": True}], ids=str)
def test_indices_and_times_are_torchcodecs(arguments):
    from torchcodec.decoders import VideoDecoder

    data, indices = encoded("h264", "mp4", **arguments), [40, 3, 25, 25]
    theirs, video = VideoDecoder(data, dimension_order="NHWC"), sp.read_video(data, indices=indices)
    ours, expected = RGB(list(video)), theirs.get_frames_at(indices)
    assert video.frame_count == len(theirs)
    assert_array_equal(ours.numpy(), expected.data.numpy())
    assert ours.times.tolist() == pytest.approx(expected.pts_seconds.tolist())
