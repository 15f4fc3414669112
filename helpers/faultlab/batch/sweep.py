"""Running many jobs. One failure does not stop the rest."""

import os
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path

from faultlab import process
from faultlab.batch.executing import Run, execute
from faultlab.batch.jobs import Job, sweep_id
from faultlab.batch.journal import Journal
from faultlab.capture import ahead


def sweep(
    jobs: Sequence[Job],
    out: Path,
    *,
    workers: int = 1,
    scheduler: str | None = None,
    progress: Callable[[Job, Run, bool], None] = lambda job, run, earlier: None,
) -> list[Run]:
    """The jobs' results, in their order. Those that an interrupted sweep finished are not run again."""
    identity = sweep_id(jobs)
    journal = Journal(out, identity)
    runs: dict[str, Run] = {}
    for job in jobs:
        if run := journal.finished(job):
            runs[job.name] = run
            progress(job, run, True)
    waiting = [job for job in jobs if job.name not in runs]
    if scheduler:
        from faultlab.batch.cluster import on_cluster

        results = on_cluster(waiting, identity, scheduler)
    else:
        results = _here(waiting, identity, workers)
    try:
        for job, run, notebook in results:
            runs[job.name] = journal.add(job, run, notebook)
            progress(job, runs[job.name], False)
    except KeyboardInterrupt:
        process.kill_descendants(os.getpid())
        raise
    journal.close()
    return [runs[job.name] for job in jobs]


def _here(jobs: Sequence[Job], identity: str, workers: int) -> Iterator[tuple[Job, Run, bytes]]:
    variables = ahead.OFF if min(workers, len(jobs)) > 1 else None  # the other notebooks keep the machine busy
    with ThreadPool(workers) as pool:
        yield from pool.imap_unordered(lambda job: (job, *execute(job, identity, variables)), jobs)
