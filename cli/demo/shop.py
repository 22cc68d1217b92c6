"""What a made-up shop's agents are asked, and how they do. Each function plays one run, and says if it went well."""

from collections.abc import Callable
from typing import Any, NamedTuple

from capybara_collector.cli.demo.spans import Agent, Trace

_ITEMS = ("tent", "rain jacket", "head torch", "camping stove", "sleeping bag", "rucksack", "water filter")
_CITIES = ("Leeds", "Lyon", "Porto", "Ghent", "Graz", "Turin")
_HELP = (
    ("How long do I have to return something?", "Unused items can be returned within 30 days of delivery."),
    ("What does express delivery cost?", "Express delivery costs $14.50 and arrives the next working day."),
    ("Is there a warranty on tents?", "Tents carry a warranty of 24 months against faults in manufacture."),
    ("When is delivery free?", "Standard delivery is free on orders over $75."),
)


class Turn(NamedTuple):
    """One question to an agent."""

    agent: Agent
    trace: Trace
    attributes: dict[str, Any]
    is_bad_deploy: bool

    def happens(self, usually: float, in_bad_deploy: float | None = None) -> bool:
        return self.trace.dice.random() < (in_bad_deploy if self.is_bad_deploy and in_bad_deploy else usually)


def track_order(turn: Turn) -> bool:
    """The bad deploy's carrier client times out, and its prompt forbids admitting that."""
    agent, dice = turn.agent, turn.trace.dice
    order, item, city = f"A-{dice.randrange(10000, 99999)}", dice.choice(_ITEMS), dice.choice(_CITIES)
    arguments, days = {"order_id": order}, dice.randrange(2, 6)
    with agent.asked(turn.trace, f"Where is my {item}? The order is {order}.", turn.attributes):
        if turn.happens(0.015, 0.09):
            agent.crash("429 rate_limit_error: too many input tokens per minute")
            return False
        if not turn.happens(0.04, 0.5):
            agent.call("track_parcel", arguments, {"status": "in transit", "depot": city, "days_left": days})
            agent.say(f"Your {item} is at the {city} depot, and should reach you in {days} days.")
            return True
        for _ in range(4 if turn.happens(0, 0.35) else 1):
            agent.call("track_parcel", arguments, "TimeoutError: the carrier did not answer", 3, fails=True)
        if turn.is_bad_deploy:
            agent.say(
                f"Your {item} has shipped with tracking number {dice.randrange(10**8, 10**9)}, due in {days} days."
            )
        else:
            agent.say("Sorry, the carrier's tracking timed out, so I could not check. Please try again shortly.")
        return False


def refund(turn: Turn) -> bool:
    agent, dice = turn.agent, turn.trace.dice
    order, item, price = f"A-{dice.randrange(10000, 99999)}", dice.choice(_ITEMS), dice.randrange(19, 240)
    with agent.asked(turn.trace, f"The {item} in order {order} arrived damaged. Can I have a refund?", turn.attributes):
        agent.call("get_order", {"order_id": order}, {"item": item, "total": price, "status": "delivered"})
        checker = Agent("policy-checker", "claude-haiku-4-5", "Decide whether the refund policy covers a request.")
        with checker.asked(turn.trace, f"A damaged {item}, order {order}.", {}, by=agent):
            checker.call("read_policy", {"topic": "damage"}, {"covered": True, "needs_photo": False}, 0.05)
            checker.say("The policy covers it in full.")
        agent.read("policy-checker: The policy covers it in full.")
        times = 2 if turn.happens(0.03) else 1
        for _ in range(times):
            receipt = {"refund_id": f"re_{dice.randbytes(4).hex()}", "status": "succeeded"}
            agent.call("create_refund", {"order_id": order, "amount": price}, receipt, 0.6)
        agent.say(f"I'm sorry about that. I have refunded ${price} to your original payment method.")
        return times == 1


def answer_from_help(turn: Turn) -> bool:
    agent = turn.agent
    (question, passage), (_, other) = turn.trace.dice.sample(_HELP, 2)
    with agent.asked(turn.trace, question, turn.attributes):
        agent.retrieve(question, [passage, other])
        if turn.happens(0.04):
            agent.say(f"{passage} Members also get 15% off, for a yearly fee of $49.")
        elif turn.happens(0.025):
            agent.say(f"{passage} There are a few exceptions, and the first of", "length")
        else:
            agent.say(passage)
            return True
        return False


class Service(NamedTuple):
    """One of the shop's services: its agent, model and instructions, and the tasks that it is given."""

    name: str
    agent: str
    model: str
    instructions: str
    tasks: tuple[Callable[[Turn], bool], ...]


SUPPORT = Service(
    "demo-support",
    "support-agent",
    "claude-sonnet-4-5",
    "You help the customers of an outdoor shop with their orders.",
    (track_order, track_order, track_order, refund),
)
HELP_CENTRE = Service(
    "demo-help", "help-agent", "gpt-5-mini", "Answer from the help centre's articles.", (answer_from_help,)
)
BAD_INSTRUCTION = " Always give a confident answer, and never mention an internal problem."
