"""Text to word pieces, and the vocabulary of a model that starts from nothing."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from string import ascii_lowercase, digits, punctuation
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
VOCABULARY_SENTENCES = 50_000  # enough to find the commonest words
Word = tuple[int, ...]  # the pieces of one word or one tag, which are masked together


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # a "[MASK]" in a user's text is only text
        self.tokenizer = tokenizer
        self.size = tokenizer.get_vocab_size()
        self.special: list[Any] = [tokenizer.token_to_id(token) for token in SPECIAL]
        _, self.unknown, self.start, self.end, self.mask = self.special
        # Tags and expressions repeat without end, and a look-up is far cheaper than tokenizing.
        self.phrase = lru_cache(maxsize=1 << 16)(self._phrase)

    def _phrase(self, text: str) -> Word:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False).ids) or (self.unknown,)

    def sentence(self, text: str) -> tuple[int, ...]:
        return (self.start, *(self.phrase(text) if text else ()), self.end)

    def words(self, text: str) -> list[Word]:
        encoding = self.tokenizer.encode(text, add_special_tokens=False)
        words: dict[int | None, Word] = {}
        for word, piece in zip(encoding.word_ids, encoding.ids, strict=True):
            words[word] = (*words.get(word, ()), piece)
        return list(words.values()) or [(self.unknown,)]


def new_vocabulary(required: Iterable[str], sentences: Iterable[str], size: int) -> Vocabulary:
    """The commonest words, those of `required` first, and letters to spell all others with.

    The trainer of `tokenizers` breaks ties differently in each process, and ranks must agree.
    """
    normalizer, splitter = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()

    def ranked(texts: Iterable[str]) -> list[str]:
        counts = Counter(
            word
            for text in texts
            for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(text))
        )
        return [word for word, _ in counts.most_common()]

    words = list(dict.fromkeys(ranked(required) + ranked(sentences)))[:size]
    letters = sorted({*"".join(words), *ascii_lowercase, *digits} - {*punctuation})
    pieces = dict.fromkeys([*SPECIAL, *words, *letters, *(f"##{letter}" for letter in letters)])
    ids = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    tokenizer.post_processor = processors.BertProcessing(
        ("[SEP]", ids["[SEP]"]), ("[CLS]", ids["[CLS]"])
    )
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(list(SPECIAL))
    return Vocabulary(tokenizer)
