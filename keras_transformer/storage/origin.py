"""Where an imported model came from."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Origin:
    """Where an imported translator's weights came from. Fine-tuning keeps it, as the licence still applies.

    Attributes:
        name: The Hugging Face name, or the local folder's.
        revision: The commit on Hugging Face.
        licence: As its model card states it.
        source_language: The model's own code for the language that was chosen on import.
        target_language: The same for the target.
        family: The `model_type` of its config, such as "t5".
    """

    name: str
    revision: str | None
    licence: str | None
    source_language: str | None
    target_language: str | None
    family: str | None = field(default=None, compare=False)

    def __str__(self) -> str:
        terms = f"Its licence is {self.licence}" if self.licence else "It states no licence: ask its makers"
        limit = ", which forbids commercial use" if "nc" in (self.licence or "").lower().split("-") else ""
        return (
            f"The weights are from {self.name}{f' at {self.revision[:12]}' if self.revision else ''}. {terms}{limit}."
        )
