"""The models that a run uses where the user names none. They depend on the language of the table."""

from dataclasses import dataclass, replace

from stillroom.core.progress import notice
from stillroom.data.languages import foreign_languages, plainly_not_english
from stillroom.data.rows import Rows
from stillroom.distillation.settings import DistillSettings
from stillroom.students.settings import ENCODER
from stillroom.teachers.names.meanings import readable
from stillroom.teachers.settings import ENTAILMENT_MODEL, PROMPTED_MODEL, SIMILARITY_MODELS

MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@dataclass(frozen=True, kw_only=True)
class DefaultModels:
    student: str
    encoders: tuple[str, ...]
    entailment: str
    prompted: str | None
    """The mixed teacher's member that answers prompts."""
    cause: str = ""
    """Why these are not the English ones."""

    def announce(self, role: str, *models: str) -> None:
        if self.cause:
            notice(f"{self.cause}, so the {role} multilingual: {', '.join(models)}.")


ENGLISH = DefaultModels(
    student=ENCODER, encoders=SIMILARITY_MODELS, entailment=ENTAILMENT_MODEL, prompted=PROMPTED_MODEL
)
# The prompted model's vocabulary lacks most scripts, so it has no part here.
MULTILINGUAL = DefaultModels(
    student=MULTILINGUAL_ENCODER,
    encoders=(MULTILINGUAL_ENCODER,),
    entailment="MoritzLaurer/mDeBERTa-v3-base-mnli-xnli",
    prompted=None,
)


def default_models(rows: Rows, settings: DistillSettings) -> DefaultModels:
    """The student reads only the texts. A teacher also reads the labels' names and the question."""
    if languages := foreign_languages(rows.texts):
        share = "not all" if "en" in languages else "not"
        return replace(MULTILINGUAL, cause=f"The texts are {share} in English ({', '.join(languages)})")

    labels = rows.labels.labels
    words = [*(readable(label.name) for label in labels), *(label.description for label in labels), settings.question]
    if plainly_not_english([word for word in words if word]):
        return replace(MULTILINGUAL, student=ENGLISH.student, cause="The labels are not in English")
    return ENGLISH
