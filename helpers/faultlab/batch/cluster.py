"""Handing jobs to a Dask cluster. Each worker needs Faultlab and the same casebook."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from faultlab.batch.executing import Run, execute
from faultlab.batch.jobs import Job, fingerprint
from faultlab.capture import ahead
from faultlab.casebook import find_casebook
from faultlab.errors import BadInput, FaultlabError, Inconclusive

CONNECT_SECONDS = 10
WORKER_SECONDS = 3600  # a batch queue may be slow to start the first one


def on_cluster(jobs: Sequence[Job], sweep: str, address: str) -> Iterator[tuple[Job, Run, bytes]]:
    try:
        from distributed import Client, KilledWorker, as_completed
        from distributed.comm import get_address_host_port
    except ImportError as error:
        raise BadInput('--scheduler needs Dask: run `pip install ".[dask]"` in the checkout') from error
    try:
        get_address_host_port(address)  # Client is slow and noisy about a malformed one
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BadInput(f"there is no Dask scheduler at {address} ({error})") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError as error:
            raise Inconclusive(f"no worker joined the scheduler at {address}") from error
        futures = {client.submit(_on_worker, job, fingerprint(job.case), sweep, pure=False): job for job in jobs}
        for future in as_completed(futures, loop=client.loop):
            job = futures[future]
            try:
                run, notebook = future.result()
                yield job, run, notebook
            except (KilledWorker, FaultlabError, OSError) as error:
                yield (
                    job,
                    Run(job.case.name, job.parameters, "failed", error=f"on the cluster: {error}", exit_code=1),
                    b"",
                )
            except Exception as error:
                raise Inconclusive(f"the cluster failed ({error!r}); run the same command again to resume") from error


def _on_worker(job: Job, expected: str, sweep: str) -> tuple[Run, bytes]:
    """Use the sender's casebook where the file system is shared, else the worker's own."""
    case = job.case if job.case.folder.is_dir() else find_casebook().case(job.case.name)
    if fingerprint(case) != expected:
        raise FaultlabError(f"the worker's copy of {case.name}, in {case.root}, differs from yours")
    return execute(replace(job, case=case), sweep, ahead.OFF)
