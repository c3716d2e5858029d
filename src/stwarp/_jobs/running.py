"""Running jobs in turn, or on a dask cluster."""

import pickle
import zlib
from collections.abc import Iterator, Sequence
from typing import Any
from uuid import uuid4

from stwarp._jobs.job import Job, Status


def _on_worker(job: Job, plugin: str) -> Status:
    from distributed import get_worker

    holder: Any = get_worker().plugins[plugin]
    return job.run(holder.target)


def _on_cluster(jobs: Sequence[Job], target: Any, client: Any) -> Iterator[tuple[Job, Status]]:
    from distributed import KilledWorker, WorkerPlugin, as_completed

    packed, name = zlib.compress(pickle.dumps(target), 1), f"stwarp-{uuid4().hex}"

    class Holder(WorkerPlugin):
        """Unlike scattered data, a plugin also reaches workers that join or restart later."""

        def setup(self, worker: Any) -> None:
            self.target = pickle.loads(zlib.decompress(packed))

    def submit(job: Job) -> Any:
        return client.submit(_on_worker, job, name, key=f"{job.name}-{uuid4().hex}")

    client.register_plugin(Holder(), name=name)
    futures: dict[Any, Job] = {}
    try:
        futures, suspects = {submit(job): job for job in jobs}, []
        for future in as_completed(futures):
            job = futures.pop(future)
            try:
                yield job, future.result()
            except KilledWorker:
                suspects.append(job)
            future.release()  # or the job would run again if its worker died later
        # A job may only have shared a worker with the one that kills it, so each is tried alone.
        for job in suspects:
            try:
                yield job, submit(job).result()
            except KilledWorker:
                yield job, job.conclude("failed", "Its worker died each time. It may need more memory.")
    finally:
        client.cancel(list(futures))
        client.unregister_worker_plugin(name)


def finished(jobs: Sequence[Job], target: Any, client: Any) -> Iterator[tuple[Job, Status]]:
    """Each job with its status, as it ends."""
    return _on_cluster(jobs, target, client) if jobs and client else ((job, job.run(target)) for job in jobs)
