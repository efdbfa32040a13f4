import boto3
import pytest
from moto import mock_aws

from onceflow.aws.clients import Clients
from onceflow.journal import Journal
from tests.journal.support import BUCKET, TABLE, Clock, Wire


@pytest.fixture
def aws(monkeypatch):
    for name in ("AWS_PROFILE", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with mock_aws():
        yield


@pytest.fixture(scope="session")
def session():
    """One for all tests, as loading the service models takes longer than most of them."""
    return boto3.Session(aws_access_key_id="testing", aws_secret_access_key="testing", region_name="us-east-1")


@pytest.fixture
def clients(aws, session):
    clients = Clients(session)
    clients.s3.create_bucket(Bucket=BUCKET)
    clients.dynamodb.create_table(
        TableName=TABLE,
        KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}, {"AttributeName": "sk", "KeyType": "RANGE"}],
        AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in ("pk", "sk")],
        BillingMode="PAY_PER_REQUEST",
    )
    return clients


@pytest.fixture
def wire(clients):
    return Wire(clients)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def journal(clients, clock):
    return Journal(TABLE, bucket=BUCKET, clients=clients, clock=clock)


@pytest.fixture
def store(journal):
    return journal.store
