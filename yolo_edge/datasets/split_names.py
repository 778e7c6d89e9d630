"""The words by which files and folders say which split they are."""

import re

UNSPLIT = "all"
SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def split_in(*texts: str) -> str:
    """The split that names of files or folders, such as instances_val2017, stand for.

    A name that is nothing but a split's comes first, as `val` does in train_test_split/val. In a
    longer name the last word counts, as in test_tubes_train.
    """
    names = [re.findall("[a-z]+", text.lower()) for text in texts]
    plain_first = sorted(names, key=lambda words: len(words) > 1)
    words = (word for words in plain_first for word in reversed(words))
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), UNSPLIT)
