"""What `/metrics` tells Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from starlette.responses import Response

from keras_transformer.server.calls import Call


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        common: dict = {"namespace": "keras_transformer", "registry": self._registry}
        seconds, rows = [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300], [1, 2, 4, 8, 16, 32, 64]
        self.requests = Counter("requests", "Requests answered.", ["route", "status"], **common)
        self.seconds = Histogram("request_seconds", "Time to answer.", ["route"], buckets=seconds, **common)
        self.batch_rows = Histogram("batch_rows", "Rows in each call of a model.", buckets=rows, **common)
        self._queued = Gauge("queued_requests", "Requests that wait or run.", **common)

    async def report(self, call: Call) -> Response:
        self._queued.set(call.scheduler.admitted.total())
        return Response(generate_latest(self._registry), media_type="text/plain; version=0.0.4")
