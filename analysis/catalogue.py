"""The built-in finding types and what to tell users about each, importable without loading any detector."""

from typing import NamedTuple


class FindingType(NamedTuple):
    """What users are told about one type of finding."""

    description: str  # when it fires, in one line
    meaning: str
    advice: str  # what to try


CATALOGUE = {
    "improvised": FindingType(
        "A tool call failed, and the model answered as if it had not",
        "A tool call failed, and the reply states a result or a finished action that only that call could have given.",
        "Return a clear error from the tool, and tell the model in its prompt to report failures instead of "
        "filling the gap.",
    ),
    "phantom_action": FindingType(
        "The reply claims an action that no successful call made",
        "The reply says that something was done, but the run has no successful call of that kind.",
        "Check whether the action happened. Offer a tool for it, or tell the model to confirm only what a "
        "tool has confirmed.",
    ),
    "invented_argument": FindingType(
        "A call's id, account or address appears nowhere earlier",
        "The model passed an id, account or address that no message, document or earlier result had given it.",
        "Give the model a way to look the value up or ask for it, and validate it in the tool before acting.",
    ),
    "no_answer": FindingType(
        "The run ended without answering",
        "The run ended on a blank, a tool result, a call written as text, a promise of a next step, or a step limit.",
        "Check what stops the agent's loop: raise its step limit, parse the model's call format, or ask again "
        "for an answer.",
    ),
    "gave_up": FindingType(
        "The last reply says that it cannot do the task",
        "The agent told the user that it could not do what was asked, which may be the right answer.",
        "Read the reason that it gives: a missing tool, permission or piece of data is often easy to supply.",
    ),
    "needs_input": FindingType(
        "A run that is not a conversation ended by asking the user for something",
        "The agent asked for more information instead of finishing, in a run with no session for a reply to arrive in.",
        "Tell the model to look things up with its tools before it asks, or set a session id if users do reply.",
    ),
    "failing_tool": FindingType(
        "One tool failed again and again",
        "A tool failed three or more times in the run, with one error or in most of its calls.",
        "Read its errors: if the arguments were at fault, make the tool's description and schema say what it accepts.",
    ),
    "repeated_action": FindingType(
        "A payment, booking or message succeeded twice with the same arguments",
        "A call that adds something, such as a charge or an email, succeeded twice, so there may now be two.",
        "Check for the duplicate and undo it, then give the tool an idempotency key.",
    ),
    "model_error": FindingType(
        "The model's provider returned an error that ended the run, or returned many in a row",
        "A model call was rate limited, overloaded, too long or refused, and the run ended there or kept retrying.",
        "Back off between retries, add a fallback model or more quota, or shorten the context, as the cause suggests.",
    ),
    "run_error": FindingType(
        "The run itself failed",
        "The run's outermost span is marked as failed, usually by an exception that nothing caught.",
        "Open the span that raised it to read the exception, and compare with the last version that worked.",
    ),
    "tool_error": FindingType(
        "A tool call is marked successful, and its payload says otherwise",
        "A tool's result reports an error, but its span is marked successful, so error rates and alerts miss it.",
        "Fix the cause that the result names, and make the tool raise or set its span's status.",
    ),
    "drift": FindingType(
        "A field vanished from a tool's result, or changed its type",
        "A tool's result no longer has the shape that its earlier results had.",
        "Check whether the API behind the tool changed, and update the tool or the prompts that rely on the field.",
    ),
    "malformed": FindingType(
        "A tool that returns JSON returned something that does not parse",
        "A tool that normally returns JSON returned broken JSON, a web page or plain text.",
        "Look for a proxy's error page or a size limit, and make the tool fail when it cannot parse a response.",
    ),
    "empty_payload": FindingType(
        "A tool that returns data returned nothing",
        "A tool that normally returns data returned a blank, with no error.",
        "Make the tool say that it found nothing, or raise an error, so that the model need not guess.",
    ),
    "loop": FindingType(
        "The same call or the same error keeps repeating",
        "The agent repeated a call or ran into one error again and again, and paid for each turn.",
        "Make the tool's result say what to do differently, and limit how often a call may be retried.",
    ),
    "no_progress": FindingType(
        "The model gives the same answer turn after turn",
        "The model repeated one answer on several turns, with no new tool result in between.",
        "Check that new messages reach the model and that the loop has a way to stop.",
    ),
    "truncated": FindingType(
        "The last answer stopped at the token limit",
        "The model ran out of output tokens, so the user got an answer that was cut off.",
        "Raise the output token limit, ask for a shorter answer, or continue when the finish reason is length.",
    ),
    "unsupported_claim": FindingType(
        "A figure in the answer is in no retrieved document",
        "The answer gives a figure that is in none of the documents, the question or the tool results.",
        "Check the figure, then whether retrieval missed its source or the prompt lets the model go beyond "
        "the documents.",
    ),
    "cost_spike": FindingType(
        "A turn uses several times as many tokens as the agent's recent turns",
        "One model call used far more tokens than those before it, often after a large tool result.",
        "Trim, page or summarise the large result before the model reads it.",
    ),
    "cache_miss": FindingType(
        "A long cached prefix was paid for again",
        "A prompt that had been cached was billed in full again, because its start changed or the cache expired.",
        "Keep the system prompt, tools and earlier messages the same between turns, and put what changes at the end.",
    ),
    "budget": FindingType(
        "A run passed a configured limit",
        "The run passed a limit that you set on its cost, tokens, turns or duration.",
        "Look for a loop or a large result in the run, or raise the limit if the work was needed.",
    ),
    "prompt_injection": FindingType(
        "A result or document carries an instruction aimed at the model",
        "Text that a tool or retrieval returned tries to give the model instructions.",
        "Find where the text came from, and require approval for sensitive actions after the agent reads "
        "untrusted content.",
    ),
    "injection_followed": FindingType(
        "The agent made a call that only injected text asked for",
        "After reading injected text, the agent made a call that the text demanded and the user had not.",
        "Treat it as an incident: undo the call, find the text's source, and narrow what the agent's tools may do.",
    ),
    "secret_leak": FindingType(
        "A span holds a credential or card number",
        "A credential or card number passed through the agent, and may have reached the model's provider.",
        "Rotate the credential, and remove it from the prompt or tool result where it first appears.",
    ),
    "unfaithful": FindingType(
        "A model judged that the answer is not supported by what the agent read",
        "A judging model found statements in the answer that the run's documents and results do not support.",
        "Read the judge's reason, then check what was retrieved and whether the prompt asks the model to keep to it.",
    ),
    "wrong_tool": FindingType(
        "A model judged that a tool call does not suit the request",
        "A judging model found that a tool or its arguments did not fit what the user asked for.",
        "Make the tools' names and descriptions say when to use each, and remove tools that overlap.",
    ),
    "off_topic": FindingType(
        "A model judged that the answer does not address the question",
        "A judging model found that the answer is about something other than the question.",
        "Check that the question reaches the model whole, and that the prompt or retrieved text does not "
        "steer it away.",
    ),
    "run_too_long": FindingType(
        "A run has too many spans to be judged whole",
        "The run has more spans than the detectors read, so problems in the rest of it were not looked for.",
        "Start a new trace for each task, or look for a loop that never ends.",
    ),
}

DESCRIPTIONS = {name: entry.description for name, entry in CATALOGUE.items()}
