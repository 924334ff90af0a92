"""What every section of a study file shares."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)
