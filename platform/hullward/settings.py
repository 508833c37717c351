"""Settings, from `HULLWARD_*` variables and one `hullward.toml`. Variables win."""

import datetime
import os
from pathlib import Path
from typing import Annotated, Literal

import platformdirs
from pydantic import AfterValidator, Field, SecretStr
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from hullward.errors import InputError
from hullward.toml_files import read_toml, validated

Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
_FOLDERS = ("home", "data", "programs", "scratch", "pseudo_dir")


class Settings(BaseSettings):
    """Every setting. `docs/settings.md` describes them."""

    model_config = SettingsConfigDict(env_prefix="HULLWARD_", env_ignore_empty=True, frozen=True)

    home: Folder = Field(default_factory=lambda: platformdirs.user_data_path("hullward"))
    data: Folder = Field(default_factory=lambda: platformdirs.user_cache_path("hullward") / "data")
    programs: Folder = Field(default_factory=lambda: platformdirs.user_cache_path("hullward") / "programs")
    uri: SecretStr | None = None
    database: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_-]{1,63}$")

    cores: int | None = Field(default=None, gt=0, le=10**6)
    scratch: Folder | None = None
    pw_command: str | None = None
    mpi_command: str | None = None
    pseudo_dir: Folder | None = None
    vasp_command: str | None = None
    lammps_command: str | None = None

    # Seconds of silence after which a worker counts as dead.
    lease: float = Field(default=600.0, gt=0, le=1e9)
    # Keys of FireWorks' queue adapter, for each category of worker.
    queue: dict[Literal["dft", "analysis"], dict[str, str | bool | int | datetime.time]] = {}

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


def settings_file() -> Path | None:
    """`HULLWARD_CONFIG`, else `hullward.toml` in the working folder or in the user's settings folder."""
    if named := os.environ.get("HULLWARD_CONFIG"):
        return Path(named).expanduser()
    folders = (Path.cwd(), platformdirs.user_config_path("hullward"))
    return next((file for folder in folders if (file := folder / "hullward.toml").is_file()), None)


def load_settings() -> Settings:
    """The settings as they stand now."""
    file = settings_file()
    values = read_toml(file, Settings) if file else {}
    for key in _FOLDERS:
        if file and isinstance(values.get(key), str):
            values[key] = file.parent / Path(values[key]).expanduser()
    source = f"{file} or the HULLWARD_* variables" if file else "the HULLWARD_* variables"
    try:
        return validated(Settings, values, source)
    except SettingsError:
        raise InputError("HULLWARD_QUEUE is not JSON. Give the queue's keys in hullward.toml") from None


def settings_environment() -> dict[str, str]:
    """Variables that give a process in any other folder the same settings file, folders and database.

    The URI is not among them, as it may hold a password.
    """
    settings, file = load_settings(), settings_file()
    values = {key: getattr(settings, key) for key in (*_FOLDERS, "database")} | {
        "config": file and file.resolve()
    }
    return {f"HULLWARD_{key.upper()}": str(value) for key, value in values.items() if value}
