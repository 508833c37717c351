"""The documents that hullward stores in MongoDB."""

from hullward.schemas.base import ALIAS, Link, Name, Record, Row, Study, content_id
from hullward.schemas.campaigns import Campaign, Round, Task
from hullward.schemas.catalogue import find_documents
from hullward.schemas.datasets import Dataset
from hullward.schemas.labels import Failure, Formation, Label, Method
from hullward.schemas.migrations import Schema
from hullward.schemas.models import Model
from hullward.schemas.references import Reference
from hullward.schemas.structures import Origin, Structure
from hullward.schemas.studies.screens import Candidate, Screen

# In the order of writing: a record is complete once those of the earlier kinds are there.
DOCUMENTS = find_documents(
    first=(Method, Structure, Origin, Label, Dataset, Reference), last=(Campaign, Round, Task, Name)
)

__all__ = [
    "ALIAS",
    "DOCUMENTS",
    "Campaign",
    "Candidate",
    "Dataset",
    "Failure",
    "Formation",
    "Label",
    "Link",
    "Method",
    "Model",
    "Name",
    "Origin",
    "Record",
    "Reference",
    "Round",
    "Row",
    "Schema",
    "Screen",
    "Structure",
    "Study",
    "Task",
    "content_id",
]
