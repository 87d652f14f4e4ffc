from fastapi import APIRouter, Request, Response

from schemas.jobs import Job, JobList, JobListOptions
from service.api.openapi import describe_query, describe_response, register_schema
from service.api.responses import to_http_response
from service.codecs.envelope import parse_query
from service.messages import OperationResponse

router = APIRouter(tags=["Jobs"])


@router.get(
    "/jobs",
    responses={200: describe_response("A page of jobs.", register_schema(JobList))},
    openapi_extra=describe_query(JobListOptions),
)
def list_jobs(request: Request) -> Response:
    """The queued, running and retained jobs, newest first."""
    options = parse_query(request.url.query, JobListOptions)
    return to_http_response(
        OperationResponse.from_schema(
            request.app.state.queue.jobs.list_page(options.limit, options.cursor)
        )
    )


@router.get("/jobs/{id}", responses={200: describe_response("The job.", register_schema(Job))})
def get_job(request: Request, id: str) -> Response:
    """The state of a fit that was sent with `Prefer: respond-async`."""
    return to_http_response(
        OperationResponse.from_schema(request.app.state.queue.get(id).to_schema())
    )


@router.delete(
    "/jobs/{id}", responses={200: describe_response("The updated job.", register_schema(Job))}
)
def cancel_job(request: Request, id: str) -> Response:
    """Cancel a job, so that it stores no model. A finished or storing job is not affected."""
    return to_http_response(
        OperationResponse.from_schema(request.app.state.queue.cancel(id).to_schema())
    )
