"""Runs a job that a real service has resolved on an engine in this process, with no supervisor."""

import dataclasses
import shutil
import tempfile
from pathlib import Path

from fitd.protocol.files import StoredFile
from fitd.protocol.training import Claim, Epoch, Failed
from tests.support.samples import as_cached
from workers.cached_files import CacheFolder
from workers.data.files import Downloads
from workers.messages import Downloaded, Saved, Stop, Train

CHECKPOINT = StoredFile(key="checkpoint", sha256="0" * 64, bytes=0)


@dataclasses.dataclass
class Outcome:
    ending: object
    artifacts: Path
    sent: list
    """The messages for the supervisor, and each file that was downloaded, in order."""

    def of_type(self, kind):
        return [message for message in self.sent if isinstance(message, kind)]

    @property
    def history(self):
        return {epoch.epoch: epoch.metrics for epoch in self.of_type(Epoch)}

    @property
    def checkpoints(self):
        return [saved.checkpoint for saved in self.of_type(Saved)]


class LocalJob:
    def __init__(self, api, worker, spec, folder, cache_bytes=None):
        api.submit(spec)
        self.claim, self._api, self._folder = Claim.model_validate(worker.claim()), api, folder
        self._paths = as_cached(api, self.claim.data.files(shards=False), folder)
        for file in self.claim.data.pretrained_files():
            self._paths[file] = folder / file.sha256
            self._paths[file].write_bytes(worker.download(file.sha256))
        self.cache = CacheFolder.create(folder / "cache", cache_bytes)

    def run(self, engine, stop_at_ping=None, checkpoint=None, pings_from_epoch=0):
        """Run one attempt. It is asked to stop at its `stop_at_ping`th chance, counted from 1.

        Chances count only once `pings_from_epoch` epochs have been reported.
        """
        from workers.training.process import run_job  # This imports Keras.
        from workers.training.reporter import Reporter

        sent, pings = [], iter(range(1, 10**9))

        class StopsEarly(Reporter):
            def ping_or_stop(self):
                epochs = sum(isinstance(message, Epoch) for message in sent)
                if epochs >= pings_from_epoch and next(pings) == stop_at_ping:
                    self.stop_request = Stop(checkpoint=True)
                super().ping_or_stop()

        def download(request):
            own_folder = Path(tempfile.mkdtemp(dir=folder))  # Several threads may ask for one file.
            (stored,) = as_cached(self._api, [request.file], own_folder).values()
            shutil.copyfile(stored, request.path)
            sent.append(request.file)
            downloads.on_reply(Downloaded(request.path, None))

        folder, downloads = Path(tempfile.mkdtemp(dir=self._folder)), Downloads(download)
        claim = self.claim.model_copy(update={"checkpoint": checkpoint and CHECKPOINT})
        train = Train(claim, {**self._paths, CHECKPOINT: checkpoint}, folder, self.cache, 1000)
        reporter = StopsEarly(sent.append, folder)
        ending = run_job(train, engine, reporter, downloads).ending
        reporter.close()
        assert not isinstance(ending, Failed), "\n".join(map(str, [*sent, ending]))
        return Outcome(ending, folder / "artifacts", sent)
