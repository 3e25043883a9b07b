"""Benchmarks orch's search on a labelled collection, against a script that benchmarks LanceDB.

The collection is a directory with corpus.jsonl (id, title, text), queries.jsonl (id, text) and
qrels.tsv (query, document, grade, after a header row). Embeddings are cached in --work.
"""

import json
import math
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bench_repo import require, time_call
from client import connect_mcp
from measurements import (
    BenchmarkSkipped,
    Measurement,
    Options,
    expect_at_least,
    expect_at_most,
    expect_ratio_within,
    expect_speedup,
)
from peers import ensure_peer

TOP_K = 10
# Maps a query to ranked document ids.
SearchFunction = Callable[[str], list[str]]


@dataclass(frozen=True)
class Collection:
    documents: list[dict[str, str]]
    # Maps a query's text to the relevance grade of each relevant document id.
    queries: dict[str, dict[str, int]]

    @classmethod
    def from_directory(cls, directory: Path) -> "Collection":
        def read_jsonl(name: str) -> list[dict[str, str]]:
            return [json.loads(line) for line in (directory / name).read_text().splitlines()]

        grades: dict[str, dict[str, int]] = {}
        for line in (directory / "qrels.tsv").read_text().splitlines()[1:]:
            query_id, document_id, grade = line.split()
            if int(grade) > 0:
                grades.setdefault(query_id, {})[document_id] = int(grade)
        queries = {
            query["text"]: grades[query["id"]]
            for query in read_jsonl("queries.jsonl")
            if query["id"] in grades
        }
        return cls(read_jsonl("corpus.jsonl"), queries)

    def compute_ndcg(self, search: SearchFunction) -> float:
        def compute_dcg(grades: Iterable[int]) -> float:
            return sum(
                grade / math.log2(rank + 1) for rank, grade in zip(range(1, TOP_K + 1), grades)
            )

        return statistics.mean(
            compute_dcg(grades.get(document_id, 0) for document_id in search(query))
            / compute_dcg(sorted(grades.values(), reverse=True))
            for query, grades in self.queries.items()
        )


class SearchRepo:
    """A repository of context documents: `collection`, truncated or cycled to `document_count`."""

    def __init__(
        self, orch: Path, cache_directory: Path, collection: Collection, document_count: int
    ) -> None:
        self.orch = orch
        self.root = cache_directory / "checkout"
        self.document_count = document_count
        self.env = os.environ | {"XDG_STATE_HOME": str(cache_directory / "state")}
        shutil.rmtree(self.root, ignore_errors=True)
        (self.root / ".orch/context").mkdir(parents=True)
        for index in range(document_count):
            copy_index, document_index = divmod(index, len(collection.documents))
            document = collection.documents[document_index]
            self.write_document(document["id"] + (f"-{copy_index}" if copy_index else ""), document)
        for command in (["git", "init"], ["git", "add", "."], [str(orch), "context", "rebuild"]):
            subprocess.run(command, cwd=self.root, env=self.env, capture_output=True, check=True)

    def write_document(self, name: str, document: dict[str, str]) -> None:
        sections = [{"title": "", "content": document["text"]}]
        text = json.dumps({"title": document["title"], "sections": sections})
        (self.root / f".orch/context/{name}.json").write_text(text)

    @contextmanager
    def start_server(self, config: str = "") -> Iterator[SearchFunction]:
        """Yields a function that searches via `orch mcp`, so timings include the round trip."""
        (self.root / ".orch/config.toml").write_text(f"[context]\n{config}\n")
        with connect_mcp(self.orch, self.root, self.env) as client:

            def search(query: str) -> list[str]:
                response = client.call_tool("search", query=query, limit=TOP_K)
                require("notice" not in response or "embeddings" in config, response.get("notice"))
                return [hit["id"] for hit in response["results"]]

            search("load the model")
            yield search

    def measure_cold_search(self, query: str) -> tuple[float, float, list[str]]:
        """Returns the seconds, peak RSS in MiB and result ids of one `orch context search`."""
        start_time = time.perf_counter()
        command = [str(self.orch), "context", "search", "--json", "--", query]
        process = subprocess.Popen(command, cwd=self.root, env=self.env, stdout=subprocess.PIPE)
        assert process.stdout
        response = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
        mode = response["mode"]
        require(mode == "hybrid", f"search mode is {mode}, expected hybrid: the model was not used")
        result_ids = [hit["id"] for hit in response["results"]]
        return time.perf_counter() - start_time, usage.ru_maxrss / 1024, result_ids


def time_queries(search: SearchFunction, queries: Iterable[str]) -> float:
    """Returns the median latency of `queries`, in seconds."""
    return statistics.median(time_call(partial(search, query)) for query in queries)


def measure_performance(
    repo: SearchRepo, collection: Collection, lancedb: Any
) -> Iterator[Measurement]:
    def write_changed_document() -> str:
        """Returns a unique term that only the document `changed` contains."""
        term = f"changed{time.time_ns()}"
        repo.write_document("changed", {"title": term, "text": collection.documents[0]["text"]})
        return term

    with repo.start_server() as search:
        # The server caches only a query's embedding, so the second pass excludes just that.
        uncached_time = time_queries(search, collection.queries)
        cached_time = time_queries(search, collection.queries)
        term = write_changed_document()
        start_time = time.perf_counter()
        while search(term)[:1] != ["changed"]:
            time.sleep(0.005)
        server_update_time = time.perf_counter() - start_time
    first_query = next(iter(collection.queries))
    cold_time, peak_rss, _ = sorted(repo.measure_cold_search(first_query) for _ in range(7))[3]
    process_update_time, _, result_ids = repo.measure_cold_search(write_changed_document())
    require(result_ids[0] == "changed", f"the top result is {result_ids[0]!r}, expected 'changed'")

    size = f"{repo.document_count:,} documents"
    for label, orch_time, lancedb_time, speedup in (
        ("warm, embedding excluded", cached_time, lancedb["hybrid_ms"]["p50"] / 1000, 4),
        (
            "warm, embedding included",
            uncached_time,
            lancedb["hybrid_with_embed_ms"]["p50"] / 1000,
            2,
        ),
        ("cold", cold_time, lancedb["cold"]["first_answer_s"], 8),
    ):
        yield Measurement(
            f"{size}: {label}", orch_time, ("LanceDB", lancedb_time), expect_speedup(speedup)
        )
    reference = ("LanceDB", lancedb["cold"]["peak_rss_mib"])
    yield Measurement(
        f"{size}: cold, peak memory", peak_rss, reference, expect_ratio_within(0.5), "MiB"
    )
    for label, duration in (("new process", process_update_time), ("server", server_update_time)):
        yield Measurement(f"{size}: update latency, {label}", duration, target=expect_at_most(1000))


def read_collection(options: Options) -> Collection:
    if not options.collection_directory:
        raise BenchmarkSkipped("this benchmark requires --collection")
    return Collection.from_directory(options.collection_directory)


def measure_lancedb(options: Options, *extra_arguments: str) -> Any:
    if not (options.lancedb_script and options.collection_directory):
        raise BenchmarkSkipped("the timings require --lancedb")
    command = [
        ensure_peer(options, "lancedb"),
        options.lancedb_script,
        options.collection_directory,
    ]
    work_directory = options.cache_directory / "lancedb"
    return json.loads(
        subprocess.check_output([*command, "--work", work_directory, *extra_arguments])
    )


def bench_collection(options: Options) -> Iterator[Measurement]:
    collection = read_collection(options)
    repo = SearchRepo(options.orch, options.cache_directory, collection, len(collection.documents))
    lancedb = measure_lancedb(options) if options.lancedb_script else None
    for label, config, mode, target in (
        ("lexical only", "embeddings = false", "fts", None),
        ("reciprocal rank fusion", "fusion = 'rrf'", "hybrid", None),
        ("default fusion", "", "hybrid_limit100", expect_at_least(0.415)),
    ):
        reference = (f"LanceDB {mode}", lancedb[mode]["ndcg10"]) if lancedb else None
        with repo.start_server(config) as search:
            ndcg = collection.compute_ndcg(search)
            yield Measurement(f"nDCG@{TOP_K}, {label}", ndcg, reference, target, unit="")
    yield from measure_performance(repo, collection, lancedb or measure_lancedb(options))


def bench_collection_sizes(options: Options) -> Iterator[Measurement]:
    """Omits nDCG, which is meaningless once the collection is truncated or repeated."""
    collection = read_collection(options)
    for document_count in (160, 20_000):
        lancedb = measure_lancedb(options, "--docs", str(document_count))
        repo = SearchRepo(options.orch, options.cache_directory, collection, document_count)
        yield from measure_performance(repo, collection, lancedb)
