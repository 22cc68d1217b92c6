"""Reads whether a reply says that the model cannot do the task, or needs more from the user first."""

from typing import Literal

from capybara_collector.analysis.text.pattern_set import PatternSet, precompiled

_OPENING = 260  # characters: later in a long reply, such words are a caveat to an answer
_SHORT_REPLY = 600

_CANNOT = (
    r"\b(?:i|we) (?:\w+ly |still |just |also )?(?:can ?not|can't|could ?not|couldn't|won't be able|failed to|lack )",
    r"\b(?:i|we)(?:'m|'re|'ve| am| are| was| were| have| will)? (?:\w+ly |still |been )?(?:un|not (?:be )?)able",
    r"\b(?:i|we) (?:wasn't|weren't|haven't been|have not been) able",
    r"\b(?:i|we) (?:\w+ly )?(?:do not|don't) (?:\w+ly )?have (?:the |a |any |enough |direct |sufficient )?"
    r"(?:necessary |required )?(?:access|abilit|capabilit|permission|tool|function|way|means|information)",
    r"(?:beyond|outside(?: of)?) my (?:\w+ )?(?:capabilit|abilit|scope)|tools? (?:lack|do not (?:support|allow))",
    r"(?:task|request|this) (?:cannot|can't|could not|couldn't) be (?:completed|done|fulfilled|processed)",
    r"^\W*(?:(?:sorry|unfortunately), )?(?:unable to|cannot) |\bi give up|\bi don't know\.|\bi do not know\.",
    "no puedo|no pude|no he podido|no me es posible|no tengo acceso",
    "não posso|não consigo|não consegui|não foi possível|não tenho acesso",
    "je ne peux pas|je n'ai pas pu|je ne suis pas en mesure|je n'ai pas accès|il m'est impossible",
    r"(?:ich (?:kann|konnte)|(?:kann|konnte) ich) [^.,]{0,50}(?:nicht|kein)|ich habe keinen zugriff",
    "non posso|non riesco|non sono riuscit|non sono in grado|non ho accesso",
    r"(?:ik (?:kan|kon)|(?:kan|kon) ik) [^.,]{0,50}(?:niet|geen)",
    "не могу|не смог|не удалось|нет доступа|nie mogę|nie udało mi się|yapamıyorum|yardımcı olamam|erişimim yok",
    "我无法|我無法|我不能|我没有权限|无法完成|無法完成|暂时无法",
    "できません|いたしかねます|할 수 없습니다|드릴 수 없습니다",
    "لا أستطيع|لا يمكنني|لم أتمكن|नहीं कर सकत|असमर्थ|saya tidak (?:bisa|dapat)|tôi không thể",
)
# The same words, in a figure of speech, a condition or a clean bill of health.
_HARMLESS = (
    r"(?:not|n't) (?:wait|help but|thank|stress|\w+ more\b|be (?:happier|more|sure|certain)|guarantee|promise)",
    r"(?:find|see|spot|detect) any (?:\w+ )?(?:issue|error|problem|bug|conflict|vulnerabilit|mistake)",
    r"(?:if|when|while|although|though|since|because) (?:i|we) (?:can|could|was|were|am|do)",
)
_REQUESTS = (
    r"(?:please|(?:could|can|would) you(?: please| kindly)?) (?:provide|specify|clarify|tell me|give me|confirm the)",
    r"\bi(?:'ll| will| would|'d)? need (?:to know|you to|your |(?:some |a bit )?(?:more|additional) (?:info|detail))",
    "(?:podrías?|puedes?) (?:proporcionar|indicar|decirme)|(?:pourriez|pouvez)-vous (?:me )?(?:précis|fourn|indiqu)",
    "bitte (?:geben|nennen|teilen) sie|(?:poderia|pode) (?:me )?(?:informar|fornecer)",
    "уточните|укажите|请提供|請提供|请告诉我",
)
_KINDS = ["cannot"] * len(_CANNOT) + ["harmless"] * len(_HARMLESS) + ["request"] * len(_REQUESTS)


def inability_in(reply: str) -> Literal["gave_up", "request"] | None:
    """Whether the reply opens by saying that it cannot, or is short and asks for what is missing."""
    is_short = len(reply) <= _SHORT_REPLY
    text = (reply if is_short else reply[:_OPENING]).lower().replace("’", "'")
    if not (matches := _patterns()(text.encode())):
        return None
    kinds = {_KINDS[index] for index, _ in matches}
    if "cannot" in kinds and "harmless" not in kinds:
        return "gave_up"
    # An offer that depends on "if you" is not a request.
    return "request" if is_short and "request" in kinds and "if you" not in text else None


@precompiled
def _patterns() -> PatternSet:
    return PatternSet(_CANNOT + _HARMLESS + _REQUESTS)
