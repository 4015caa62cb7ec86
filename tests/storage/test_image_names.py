"""What the store keeps of an image's name."""

import polars as pl
import pytest

from vlm_rescore.storage.image_names import may_be_opened, storable

COCO = "http://images.cocodataset.org/train2014/COCO_train2014_000000580957.jpg"


def kept(*names):
    return storable(pl.Series(names)).to_list()


@pytest.mark.parametrize("name", ["a/b #1.png", "/data/what?.jpg", "580957", "s3://bucket/0a1b2c3d4e5f/x.png", COCO])
def test_a_name_with_nothing_to_hide_stays(name):
    assert kept(name) == [name]


@pytest.mark.parametrize(
    "name",
    [
        "https://host/a.jpg?X-Amz-Signature=hUsh",
        "https://me:hUsh@host/a.jpg",
        "https://host/s--hUsh--/a.jpg",
        "https://host/a.jpg;session=hUsh",
        "https://host/a.jpg#hUsh",
        "https://host/get?id=1&sig=hUsh",
        "https://host/hUsh",
        "s3://id:a/hUsh@bucket/a.jpg",
        "a.jpg?sig=hUsh",
        "data:image/png;base64,hUsh/a.png",
    ],
)
def test_no_login_or_signature_is_kept_and_cleaning_again_changes_nothing(name):
    (once,) = kept(name)
    assert ("hUsh" in once, kept(once)) == (False, [once])


def test_an_image_keeps_one_name_under_any_signature_and_others_keep_theirs():
    assert kept("https://host/a.jpg?sig=1", "https://host/a.jpg?sig=2") == ["https://host/a.jpg"] * 2
    others = ["https://host/get?id=1", "https://host/get?id=2", "https://host/0A1b/a.jpg", "https://host/0A1c/a.jpg"]
    assert len(set(kept(*others))) == 4


def test_only_our_own_storage_is_opened():
    names = ["/data/a.jpg", "s3://bucket/a.jpg", "sftp://ours/data/a.jpg", "sftp://other/a.jpg", COCO]
    assert [may_be_opened(name, "", "sftp://ours/") for name in names] == [True, True, True, False, False]
