"""The built-in finding types and their descriptions, importable without loading any detector."""

DESCRIPTIONS = {
    "improvised": "A tool call failed, and the model answered as if it had not",
    "tool_error": "A tool call is marked successful, and its payload says otherwise",
    "drift": "A field vanished from a tool's result, or changed its type",
    "malformed": "A tool that returns JSON returned something that does not parse",
    "empty_payload": "A tool that returns data returned nothing",
    "loop": "The same calls repeat back to back",
    "no_progress": "The model gives the same answer turn after turn",
    "truncated": "The last answer stopped at the token limit",
    "unsupported_claim": "A figure in the answer is in no retrieved document",
    "cost_spike": "A turn uses several times as many tokens as the agent's recent turns",
    "cache_miss": "A long cached prefix was paid for again",
    "budget": "A run passed a configured limit",
    "prompt_injection": "A result or document carries an instruction aimed at the model",
    "injection_followed": "The agent made a call that only injected text asked for",
    "secret_leak": "A span holds a credential or card number",
    "unfaithful": "A model judged that the answer is not supported by what the agent read",
    "wrong_tool": "A model judged that a tool call does not suit the request",
    "off_topic": "A model judged that the answer does not address the question",
}
