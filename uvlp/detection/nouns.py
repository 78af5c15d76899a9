"""The things that an English text speaks of most, as words for an open-vocabulary detector."""

import re
from collections import Counter
from collections.abc import Iterable

_ARTICLES = {"a", "an", "the"}
# Words that end a noun phrase. What comes just before one, after an article, is mostly its noun.
_BOUNDARIES = _ARTICLES | set(
    """about above across after against along among and are around as at be before behind below
    beneath beside between but by can down during for from had has have he her his i in inside
    into is it its near next not of off on onto or out outside over she so than that their there
    they this through to toward towards under underneath up was we were when where which while
    who will with within without would you""".split()  # noqa: SIM905
)
_NOT_THINGS = set(
    """air area back background bottom bunch center centre close couple day distance edge end few
    front group image left lot middle number one other pair photo picture piece rest right row
    same set side time top variety view way""".split()  # noqa: SIM905
)
_MODIFIERS = set(
    """big black blue brown colorful dark empty four gray green grey huge large little long new old
    open pink purple red several small tall three tiny two very white wooden yellow young""".split()  # noqa: SIM905
)
_VERB = re.compile(r"\w{3,}(ing|ed)|\w{2,}[^su]s")
_LONGEST_PHRASE = 3


def commonest_nouns(sentences: Iterable[str], count: int) -> list[str]:
    nouns: Counter[str] = Counter()
    for sentence in sentences:
        phrase: list[str] | None = None
        for word in [*re.findall(r"[^\W\d_]+|[^\w\s]", sentence.lower()), "."]:
            if phrase is not None and word in _MODIFIERS:
                phrase = []
                continue
            is_verb = bool(phrase) and _VERB.fullmatch(word)  # "a dog runs"
            if word in _BOUNDARIES or not word.isalpha() or is_verb:
                if phrase and len(phrase) <= _LONGEST_PHRASE and len(phrase[-1]) > 2:
                    nouns[phrase[-1]] += 1
                phrase = [] if word in _ARTICLES else None
            elif phrase is not None:
                phrase.append(word)
    return [noun for noun, _ in nouns.most_common() if noun not in _NOT_THINGS][:count]
