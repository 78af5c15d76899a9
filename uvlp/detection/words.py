"""What an open-vocabulary detector is to look for: the user's list, and the nouns of their text."""

import io
from itertools import islice

from uvlp.data.readers.lines import read_lines
from uvlp.data.readers.sentences import read_sentences
from uvlp.data.skips import NoSkips, Skips
from uvlp.detection.nouns import commonest_nouns
from uvlp.detection.settings import Detection
from uvlp.errors import UserError

NOUN_SENTENCES = 200_000  # of each file: more hardly change the commonest nouns


def wanted_words(settings: Detection) -> list[str]:
    lines = read_lines(settings.words, NoSkips()) if settings.words else ()
    words = [line.partition(",")[0].strip().lower() for _, line in lines]  # BUTD lists synonyms
    sentences = (
        sentence
        for file in settings.nouns_from
        for sentence in islice(read_sentences(file, Skips(io.StringIO())), NOUN_SENTENCES)
    )
    words += commonest_nouns(sentences, settings.nouns)
    if (settings.words or settings.nouns_from) and not any(words):
        raise UserError("--words and --nouns-from gave no word to look for; list one a line")
    return list(dict.fromkeys(filter(None, words)))
