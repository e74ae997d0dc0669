"""Servers for tests, and a client that speaks the API by hand."""

import contextlib
import secrets
import threading

import httpx

from driving.leaderboards.server.access import Access
from driving.leaderboards.server.app import http_server, listen, make_app
from driving.leaderboards.server.limits import Limits
from driving.leaderboards.store.database import Database
from driving.leaderboards.wire import QuestionReader

COAST = {"acceleration": 0.0, "steering": 0.0}
BRAKE = {"acceleration": -8.0, "steering": 0.0}
HOSTILE = ["<script>window.ran = 1</script>", "'; DROP TABLE attempts; --", "=1+1", '"><img src=x>', "100%_é/駅"]


@contextlib.contextmanager
def served(location, access=None, **limits):
    """Always on loopback, whichever address `access` stands for."""
    with contextlib.closing(Database(location)) as database, listen("127.0.0.1", 0) as listener:
        server = http_server(make_app(database, access or Access(), Limits(**limits)))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def request(method, url, **options):
    return httpx.request(method, url, verify=False, trust_env=False, timeout=300, **options)  # no certificates to load


def get(url, **options):
    return request("GET", url, **options)


class ByHand:
    def __init__(self, url, token=None, key=None):
        self.url, self.token, self.key, self.id = url, token, key or secrets.token_hex(16), None
        self.reader = QuestionReader()

    def send(self, path, body=None, method="POST", headers=(), **options):
        bearer = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        headers = {"Submission-Key": self.key, "Content-Type": "application/json", **bearer, **dict(headers)}
        return request(method, f"{self.url}/api{path}", json=body, headers=headers, **options)

    def open(self, name="by hand", board="lab", headers=(), **more):
        opening = {"board": board, "name": name, "planner": {"planner": "hand"}, **more}
        response = self.send("/submissions", opening, headers=headers)
        self.id = response.json().get("id", self.id)
        return response

    def begin(self, batch=0):
        return self.send(f"/submissions/{self.id}/batches/{batch}")

    def step(self, step, answers, batch=0):
        return self.send(f"/submissions/{self.id}/batches/{batch}/steps/{step}", {"answers": answers})

    def read(self, response):
        assert response.status_code == 200, response.text
        return self.reader.read(response.content)

    def drive(self, answer=COAST):
        """Its one batch to the end. Gives every response."""
        responses = [self.begin()]
        while question := self.read(responses[-1]):
            responses.append(self.step(question.step, [answer] * len(question.observations)))
        return responses

    def finish(self):
        return self.send(f"/submissions/{self.id}/finish")

    def submit(self, name="by hand", answer=COAST, **more):
        assert self.open(name, **more).status_code == 200
        self.drive(answer)
        return self.finish().json()
