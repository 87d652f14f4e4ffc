"""Static checks of the Dockerfile, without a container engine. .ci/package runs its commands."""

import io
import tomllib

from dockerfile_parse import DockerfileParser

from service.settings import Settings
from tests.support.data import ROOT

DOCKERFILE = DockerfileParser(fileobj=io.BytesIO((ROOT / "Dockerfile").read_bytes()))
LAST_VALUE_BY_INSTRUCTION = {step["instruction"]: step["value"] for step in DOCKERFILE.structure}


def test_the_image_is_multistage_runs_as_non_root_and_stores_models_in_a_volume():
    assert DOCKERFILE.is_multistage
    expected_instructions = {
        "FROM",
        "RUN",
        "ENV",
        "WORKDIR",
        "COPY",
        "USER",
        "VOLUME",
        "EXPOSE",
        "HEALTHCHECK",
    }
    assert LAST_VALUE_BY_INSTRUCTION.keys() - {"COMMENT"} == expected_instructions | {
        "ARG",
        "ENTRYPOINT",
        "CMD",
    }
    assert LAST_VALUE_BY_INSTRUCTION["USER"] not in ("root", "0")
    assert DOCKERFILE.envs["LATENTIA_STORE"].startswith(LAST_VALUE_BY_INSTRUCTION["VOLUME"] + "/")


def test_environment_variables_are_valid_settings():
    names = {name.removeprefix("LATENTIA_").lower() for name in DOCKERFILE.envs if name != "PATH"}
    assert names <= Settings.model_fields.keys()


def test_the_build_context_includes_all_wheel_inputs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    required_paths = {
        *project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"],
        "constraints.txt",
    }
    included_paths = {
        line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line[0] == "!"
    }
    assert required_paths | {"pyproject.toml", project["project"]["readme"]} <= included_paths
