from fastapi import APIRouter, Request, Response
from prometheus_client import generate_latest

from schemas.responses import Health
from service import metrics
from service.api.lifespan import check_ready
from service.api.openapi import describe_response, register_schema
from service.api.responses import to_http_response
from service.jobs.metrics import JobCollector
from service.messages import OperationResponse

router = APIRouter(tags=["Operations"])


@router.get(
    "/health", responses={200: describe_response("Requests are served.", register_schema(Health))}
)
async def health() -> Response:
    """Liveness of this process. It does not access the store or the queue."""
    return to_http_response(OperationResponse.from_schema(Health(status="ok")))


@router.get(
    "/ready", responses={200: describe_response("Fits are accepted.", register_schema(Health))}
)
def ready(request: Request) -> Response:
    """Whether the store, the queue and the temporary directory work; 503 with the reason if not."""
    check_ready(request.app)
    return to_http_response(OperationResponse.from_schema(Health(status="ok")))


@router.get(
    "/metrics", responses={200: describe_response("Prometheus' text format.", None, ["text/plain"])}
)
def read_metrics(request: Request) -> Response:
    """Counts and durations of requests by route, over all processes, and jobs by state."""
    jobs = generate_latest(JobCollector(request.app.state.queue.jobs))
    return to_http_response(OperationResponse(metrics.render_metrics() + jobs, metrics.MEDIA_TYPE))
