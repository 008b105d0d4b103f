"""A worker that speaks the protocol but trains nothing, so that a test controls every message."""

import hashlib
import secrets

from websockets.sync.client import connect

from fitd import protocol
from fitd.protocol import online
from fitd.protocol.training import Failure


class FakeWorker:
    """A fake worker. It remembers the job and the lease of its latest claim."""

    def __init__(self, api, accelerator="cpu", replicas=1, token=None, backend="tensorflow"):
        self.api, self.id = api, f"wrk_{secrets.token_hex(4)}"
        self.device = {
            "accelerator": accelerator,
            "kind": "stand-in",
            "replicas": replicas,
            "backend": backend,
            "bfloat16": accelerator != "cpu",
        }
        self._token = {"Authorization": f"Bearer {token}"} if token else {}
        self.job, self.lease, self.reports = None, "", 0

    def call(self, method, path, **request):
        headers = {
            protocol.VERSION_HEADER: str(protocol.VERSION),
            protocol.LEASE_HEADER: self.lease,
            **self._token,
        }
        return self.api.request(method, f"/internal{path}", headers=headers, **request)

    def claim(self, lease=None):
        """Claim a job, and return the claim or None. Pass `lease` to repeat an earlier request."""
        self.lease, self.reports = lease or secrets.token_hex(16), 0
        body = {"lease": self.lease, "device": self.device}
        response = self.call("POST", f"/workers/{self.id}/claim", json=body).raise_for_status()
        claim = response.json() if response.content else None
        self.job = claim and claim["job"]
        return claim

    def heartbeat(self, known="hand_back"):
        """Renew the lease. With the default `known`, a `continue` comes back without a wait."""
        return self.call("POST", f"/jobs/{self.job}/heartbeat", params={"known": known})

    def report(self, *messages, again=False):
        """Send messages as the next report or, with `again`, under the previous report's number."""
        self.reports += not again
        body = {"number": self.reports, "messages": messages}
        return self.call("POST", f"/jobs/{self.job}/reports", json=body)

    def download(self, sha256):
        return self.call("GET", f"/jobs/{self.job}/files/{sha256}").raise_for_status().content

    def put(self, content):
        sha256 = hashlib.sha256(content).hexdigest()
        return self.call("PUT", f"/jobs/{self.job}/files/{sha256}", content=content)

    def checkpoint(self, content=b"state", epoch=1):
        """Upload and report a checkpoint, and return its stored file."""
        file = self.put(content).json()
        self.report({"kind": "checkpointed", "file": file, "epoch": epoch}).raise_for_status()
        return file

    def best_weights(self, content=b"best", epoch=1):
        """Upload and report the best weights so far, and return their stored file."""
        file = self.put(content).json()
        self.report({"kind": "best_weights", "file": file, "epoch": epoch}).raise_for_status()
        return file

    def succeed(self, weights=b"weights", epochs=1, scores=None):
        """Upload `weights` as the job's artifacts, and report success."""
        files = {name: self.put(weights).json() for name in ("model.weights.h5", "bundle.zip")}
        return self.report(success(files, epochs, scores)).raise_for_status()


class FakeOnlineWorker:
    """A worker's WebSocket for online predictions, which a test answers by hand."""

    def __init__(self, api, exit_stack, token=None, pretrained=False):
        headers = {protocol.VERSION_HEADER: str(protocol.VERSION)}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        url = str(api.base_url.copy_with(scheme="ws", path=online.PATH))
        self.socket = exit_stack.enter_context(connect(url, additional_headers=headers, proxy=None))
        self._offer = online.Offer(
            worker="wrk_online", plugins=(), pretrained=pretrained, loaded=set()
        )
        self.status()
        self.status()  # The service has registered it by the second.

    def status(self):
        self.socket.send(online.pack(self._offer))
        return self.receive()[0]

    def receive(self):
        return online.unpack(self.socket.recv(timeout=20))

    def answer(self, question, body=b"", code=None):
        failure = code and Failure(code=code, message="It broke.", hint="")
        self.socket.send(online.pack(online.Answer(number=question.number, failure=failure), body))


def epoch(number, loss=0.5):
    speed = {"learning_rate": 0.001, "seconds": 1, "examples_per_second": 10}
    return {"kind": "epoch", "epoch": number, "metrics": {"loss": loss}, **speed}


def progress(trained_seconds=1, epoch=0):
    position = {"epoch": epoch, "step": 1, "steps": 2, "eta_seconds": 5}
    return {"kind": "progress", **position, "trained_seconds": trained_seconds}


def success(artifacts=None, epochs=1, scores=None):
    result = {"epoch": epochs, "stop_reason": "epochs", "timing": {}, "rows": {}}
    result["scores"] = scores or {}
    return {"kind": "succeeded", "result": result, "epochs": epochs, "artifacts": artifacts or {}}


def failure(retry):
    cause = {
        "code": "worker_lost" if retry else "diverged",
        "message": "It broke.",
        "hint": "Mend.",
    }
    return {"kind": "failed", "failure": cause, "retry": retry}


HANDED_BACK = {"kind": "handed_back"}
