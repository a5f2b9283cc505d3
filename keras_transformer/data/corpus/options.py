"""The options that name a corpus."""

from dataclasses import dataclass

from keras_transformer.data.corpus.corpus import Corpus
from keras_transformer.data.corpus.named import named_corpus
from keras_transformer.support.errors import InputError
from keras_transformer.support.options import option


@dataclass(frozen=True, kw_only=True)
class CorpusOptions:
    source: tuple[str, ...] = option(
        (), "A source file, plain or compressed, with one sentence a line. Repeat it for several."
    )
    target: tuple[str, ...] = option((), "The file that translates --source line by line.")
    table: str | None = option(
        None, "A TSV, CSV, JSON, Parquet, Excel, TMX, XLIFF, PO or OPUS zip file, in place of --source and --target."
    )
    source_column: str | None = option(None, "The table's source column: a name, a language, or a number from 1.")
    target_column: str | None = option(None, "The table's target column.")
    header: bool | None = option(None, "Whether the table has a header, where that is unclear.")
    sheet: str | None = option(None, "The workbook's sheet: a name, or a number from 1.")
    dataset: str | None = option(None, "multi30k:en-de, tfds:NAME or tfds:NAME:reverse, in place of files.")
    data_dir: str | None = option(None, "A folder that already has --dataset.")
    encoding: str = option("utf-8", "The encoding of files that have no byte-order mark.")

    def place(self, side: str) -> str:
        """The words before a pair's number in a message. Only in a single file is that a line's number."""
        files = getattr(self, side)
        return f"{files[0]}, line" if len(files) == 1 else f"The {side} of pair"

    def open(self, split: str, *, check: bool = True) -> Corpus:
        """The corpus. `split` matters only for a named data set. Without `check`, only its opening is read now."""
        if sum(map(bool, (self.source or self.target, self.table, self.dataset))) != 1:
            raise InputError("Name the text in one way: --source with --target, or --table, or --dataset.")
        if self.dataset:
            return named_corpus(self.dataset, split, self.data_dir)
        if self.table:
            return Corpus.from_table(
                self.table,
                source_column=self.source_column,
                target_column=self.target_column,
                header=self.header,
                sheet=self.sheet,
                encoding=self.encoding,
                check=check,
            )
        return Corpus.from_files(self.source, self.target, encoding=self.encoding, check=check)
