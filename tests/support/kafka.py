"""A real Kafka broker on loopback, with a listener for each kind of security. Each test uses its own topics."""

import itertools
import os
import shutil
import socket
import subprocess
import time
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import pytest
import trustme
from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec
from cryptography.hazmat.primitives import serialization

from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.engine import Engine
from capybara_collector.pipeline.plan import PipelinePlan, Plan
from tests.support.harness import SINK, SOURCE, component
from tests.support.process import PATIENCE, free_ports, wait_for

JARS = os.environ.get("CAPYBARA_KAFKA_JARS", "")
USER, PASSWORD = "capybara", "pw-0f-the-br0ker"
QUICK_GROUP = {"session_timeout": "3s", "heartbeat_interval": "200ms", "autocommit": {"interval": "100ms"}}
_PROTOCOLS = {"plain": "PLAINTEXT", "mutual": "SSL", "login": "SASL_SSL", "controller": "PLAINTEXT"}
_JAVA = ("java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")  # starts sooner
_MODULES = "org.apache.kafka.common.security"
_SETTINGS = f"""
process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAIN
log.dirs=data
num.partitions=4
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
broker.heartbeat.interval.ms=200
broker.session.timeout.ms=3000
log.cleaner.dedupe.buffer.size=2000000
ssl.keystore.type=PEM
ssl.keystore.location=broker.pem
ssl.truststore.type=PEM
ssl.truststore.location=ca.pem
listener.name.mutual.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.login.plain.sasl.jaas.config={_MODULES}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";
listener.name.login.scram-sha-256.sasl.jaas.config={_MODULES}.scram.ScramLoginModule required;
listener.name.login.scram-sha-512.sasl.jaas.config={_MODULES}.scram.ScramLoginModule required;
"""


class Broker:
    """A Kafka broker. `addresses` has three listeners: `plain`, `mutual` (mutual TLS) and `login` (TLS and SASL)."""

    def __init__(self, folder):
        self._folder, self.process, self._numbers = Path(folder), None, itertools.count()
        self._ports = dict(zip(_PROTOCOLS, free_ports(len(_PROTOCOLS)), strict=True))
        self.addresses = {name: f"127.0.0.1:{port}" for name, port in self._ports.items()}
        self.address = self.addresses["plain"]
        self._client = {"bootstrap.servers": self.address, "log_level": 0}
        self.tls = self._issue_certificates()
        own = {
            "controller.quorum.voters": f"1@{self.addresses['controller']}",
            "listeners": ",".join(f"{name.upper()}://{address}" for name, address in self.addresses.items()),
            "listener.security.protocol.map": ",".join(f"{name.upper()}:{kind}" for name, kind in _PROTOCOLS.items()),
        }
        (self._folder / "server.properties").write_text(_SETTINGS + "".join(f"{k}={v}\n" for k, v in own.items()))
        users = [f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)]
        formatting = self._java(
            "kafka.tools.StorageTool", "format", "-t", "A" * 21 + "w", "-c", "server.properties", *users
        )
        assert formatting.wait(PATIENCE) == 0, self.log

    def start(self):
        """Does nothing if it is running."""
        if self.process is None:
            self.process = self._java("kafka.Kafka", "server.properties")
            wait_for(lambda: self._listens() or self.process.poll() is not None, "the broker")
            assert self.process.poll() is None, self.log
            self._admin = AdminClient(self._client)
            wait_for(lambda: self._admin.list_topics(timeout=PATIENCE).brokers, "the broker to join")

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def topic(self, partitions=4, name=None, **settings):
        """Create a topic and return its name. In a setting's name, `_` stands for `.`."""
        name, config = name or f"topic{next(self._numbers)}", {k.replace("_", "."): v for k, v in settings.items()}
        self._admin.create_topics([NewTopic(name, partitions, 1, config=config)])[name].result()
        wait_for(lambda: self._admin.list_topics(name, PATIENCE).topics[name].partitions, "the topic")
        return name

    def delete(self, topic):
        self._admin.delete_topics([topic])[topic].result()

    def size(self, *topics):
        """The size of the topics on disk, in bytes."""
        return sum(path.stat().st_size for topic in topics for path in self._folder.glob(f"data/{topic}-[0-9]/*.log"))

    def write(self, topic, *values, partition=0, ago=0):
        producer, when = Producer(self._client | {"linger.ms": 0}), int((time.time() - ago) * 1000)
        for value in values:
            producer.produce(topic, value, partition=partition, timestamp=when)
        assert producer.flush(PATIENCE) == 0

    def read(self, topic):
        """Read every message in the topic."""
        partitions, messages = set(self._admin.list_topics(topic, PATIENCE).topics[topic].partitions), []
        settings = {"group.id": "reader", "enable.auto.commit": False, "enable.partition.eof": True}
        with closing(Consumer(self._client | settings | {"fetch.wait.max.ms": 10})) as consumer:
            consumer.assign([TopicPartition(topic, number, 0) for number in partitions])
            while partitions:
                if not (message := consumer.poll(PATIENCE)).error():
                    messages.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    partitions.discard(message.partition())
        return messages

    def count(self, *topics):
        """The number of messages in the topics."""
        known = self._admin.list_topics(timeout=PATIENCE).topics
        asked = {TopicPartition(topic, n): OffsetSpec.latest() for topic in topics for n in known[topic].partitions}
        return sum(answer.result().offset for answer in self._admin.list_offsets(asked).values())

    def committed(self, group):
        """The sum of a group's offsets, and of those up to which it has released."""
        answer = self._admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result()
        commits = answer.topic_partitions
        return sum(each.offset for each in commits), sum(int(each.metadata.partition("=")[2]) for each in commits)

    def _issue_certificates(self):
        authority = trustme.CA()
        leaf = authority.issue_cert("127.0.0.1")
        key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        certificate = leaf.cert_chain_pems[0].bytes()
        pems = {"ca": authority.cert_pem.bytes(), "cert": certificate, "key": key, "broker": key + certificate}
        for name, pem in pems.items():
            (self._folder / f"{name}.pem").write_bytes(pem)
        return {f"{name}_file": str(self._folder / f"{name}.pem") for name in ("ca", "cert", "key")}

    def _java(self, *args):
        with (self._folder / "log").open("a") as log:
            return subprocess.Popen([*_JAVA, "-cp", f"{JARS}/*", *args], cwd=self._folder, stdout=log, stderr=log)

    def _listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._ports["plain"])):
            return True


def _engine(folder, receiver, processors, exporter, settings):
    """An engine with a pipeline for each data type that the settings name."""
    steps = tuple(component("processors", *each) for each in (processors or {}).items())
    pipelines = (PipelinePlan(kind, "", (receiver,), steps, (exporter,)) for kind in DataType if kind in settings)
    return Engine(Plan(tuple(pipelines), folder))


def sending(folder, broker, **settings):
    """An engine from `send` to the broker."""
    exporter = component("exporters", "kafka", {"brokers": [broker.address]} | settings)
    return _engine(folder / "edge", SOURCE, None, exporter, settings)


async def send(engine, request):
    await engine.receivers["source"].send(request)


@asynccontextmanager
async def working(folder, broker, processors=None, **settings):
    """An engine from the broker to a sink, and that sink. Its group is named after its topic of traces."""
    group = {"brokers": [broker.address], "group_id": settings["traces"]["topic"]}
    receiver = component("receivers", "kafka", QUICK_GROUP | group | settings)
    async with _engine(folder / "worker", receiver, processors, SINK, settings) as engine:
        yield engine, engine.exporters["sink"]


def metric(engine, name):
    return sum(value for _, value in engine.meter.families[name].samples())


@pytest.fixture(scope="session")
def _broker(tmp_path_factory):
    if not (JARS and shutil.which("java")):
        pytest.skip("needs Java 17, and CAPYBARA_KAFKA_JARS set to a folder of Kafka's jars; .ci/run fetches them")
    broker = Broker(tmp_path_factory.mktemp("kafka"))
    yield broker
    broker.kill()


@pytest.fixture
def broker(_broker):
    """The running broker. A test may `kill` and `start` it."""
    _broker.start()
    return _broker
