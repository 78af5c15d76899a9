"""How VQA's makers score an answer against those of ten people."""

import re
from collections.abc import Sequence

FULL_AGREEMENT = 3
_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_NUMBERS = {"none": "0"} | {
    word: str(n)
    for n, word in enumerate("zero one two three four five six seven eight nine ten".split())  # noqa: SIM905
}
_ENDINGS = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was "
    "were wo would",
    "n't've": "could had might should would",
    "'ve": "could might must not should they we what where who would you",
    "'d": "he how it someone something there they where who you",
    "'d've": "he it she somebody someone something there they we who y'all you",
    "'s": "he how somebody someone that there what when where who why",
    "'ll": "how it somebody someone something they what who why y'all you",
    "'re": "there they what why you",
}
_CONTRACTIONS = [stem + end for end, stems in _ENDINGS.items() for stem in stems.split()]
# The rule puts back one missing apostrophe, and only in these words.
_MENDED = {
    word[:place] + word[place + 1 :]: word
    for word in [*_CONTRACTIONS, "ma'am", "o'clock", "'twas", "y'all", "'ow's'at"]
    for place, letter in enumerate(word)
    if letter == "'"
}


def normalised(answer: str) -> str:
    has_thousands = re.search(r"\d,\d", answer)
    text = answer
    for mark in _MARKS:
        is_loose = has_thousands or f"{mark} " in answer or f" {mark}" in answer
        text = text.replace(mark, "" if is_loose else " ")
    words = (_NUMBERS.get(word, word) for word in re.sub(r"\.(?!\d)", "", text).lower().split())
    return " ".join(_MENDED.get(word, word) for word in words if word not in ("a", "an", "the"))


def _tidy(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()


def credit(matches: int, people: int) -> float:
    """The mean of min(1, matches / 3) over the ways to leave one person out.

    With three people or fewer that could never reach 1, so then any one of their answers is right.
    """
    if people <= FULL_AGREEMENT:
        return float(matches > 0)
    with_all, without_one = (min(1, n / FULL_AGREEMENT) for n in (matches, matches - 1))
    return (matches * without_one + (people - matches) * with_all) / people


def accuracy(answer: str, answers: Sequence[str]) -> float:
    answer, answers = _tidy(answer), [_tidy(each) for each in answers]
    if len(set(answers)) > 1 or len(answers) <= FULL_AGREEMENT:
        answer, answers = normalised(answer), [normalised(each) for each in answers]
    return credit(answers.count(answer), len(answers))
