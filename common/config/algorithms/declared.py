"""The section of an `algorithm.file` as plain data, which any process can read without that file."""

from pydantic import BaseModel, ConfigDict

from common.config.algorithms.base import AlgorithmConfig
from common.config.keys import Keys
from common.data.needs import DataNeeds


class Declaration(BaseModel):
    """What the file's config class said about itself when it validated the section."""

    needs: DataNeeds
    keys: Keys


class DeclaredConfig(AlgorithmConfig):
    """Holds values that were already validated, whatever their keys are."""

    model_config = ConfigDict(extra="allow")

    declaration: Declaration

    @classmethod
    def of(cls, section: AlgorithmConfig, needs: DataNeeds) -> "DeclaredConfig":
        """Copies a section that a user's class has validated."""
        declaration = Declaration(needs=needs, keys=section.key_facts())
        return cls(declaration=declaration, **section.model_dump(mode="json"))

    def key_facts(self) -> Keys:
        """Gives the facts that the user's class declared."""
        return self.declaration.keys

    def data_needs(self) -> DataNeeds:
        """Gives the needs that the user's class declared."""
        return self.declaration.needs
