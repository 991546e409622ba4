"""A secret that is a short word is hidden where it stands as a credential, and only there."""

import json

import pytest

from pegboard.redaction.secrets import REDACTED, redact, redact_json, remember

AS_CREDENTIAL = [
    "MYSQL_PASSWORD=%s",
    "export DB_PASS='%s'",
    "      - WORDPRESS_DB_PASSWORD=%s\n",
    "password: %s  # the default",
    'password = "%s"',
    '{"user": "me", "password": "%s"}',
    "{'apiKey': '%s'}",
    "- name: DB_PASSWORD\n  value: %s",
    "define( 'DB_PASSWORD', '%s' );",
    "'password' => '%s',",
    'connect(host="db", passwd="%s")',
    'const dbPassword: string = "%s";',
    'os.environ["DB_PASSWORD"] = "%s"',
    'os.getenv("DB_PASSWORD", "%s")',
    "${DB_PASSWORD:-%s}",
    "ENV MYSQL_PASSWORD %s",
    "<password>%s</password>",
    '<add key="DbPassword" value="%s"/>',
    "mysql --password=%s",
    "mysql --password %s shop",
    "mysql -u root -p%s",
    "curl -u me:%s localhost",
    "CREATE USER me IDENTIFIED BY '%s';",
    "mysql://me:%s@db/shop",
    "redis://:%s@cache",
    "https://shop.invalid/?a=1&token=%s&b=2",
    "Server=db;Pwd=%s;",
    "Authorization: Bearer %s",
    "X-Api-Key: %s",
    "Cookie: theme=dark; token=%s",
    "spring.datasource.password=%s",
    "db:\n  password:\n    %s\n",
    "password: |\n  %s\n",
    "MYSQL_USER=me\nMYSQL_PASSWORD=%s\nMYSQL_HOST=db",
    "MYSQL_USER=me\nPWD=/srv\nPGPASSWORD=%s\r\n",
    "PASSWORD\t=\t%s",
]
ORDINARY = [
    "/var/www/%s/",
    "%s_posts",
    "How do I update %s?",
    "I lost my password for %s",
    "MYSQL_DATABASE=%s",
    "image: %s:latest",
    "mysql://%s@db/shop",
    "https://%s.org/?q=1",
    "PASSWORD_FILE=/run/%s",
    '{"key": "%s"}',
]


@pytest.fixture(autouse=True)
def known(own_process_state):
    remember("wordpress")


@pytest.mark.parametrize("write", [str, json.dumps], ids=["plain", "in_json"])
@pytest.mark.parametrize("text", AS_CREDENTIAL, ids=range(len(AS_CREDENTIAL)))  # pytest puts ids in the environment.
def test_it_is_hidden_as_a_credential(text, write):
    assert redact(write(text % "wordpress")) == write(text % REDACTED)


@pytest.mark.parametrize("text", ORDINARY)
def test_it_stays_anywhere_else(text):
    assert redact(text % "wordpress") == text % "wordpress"


def test_data_is_judged_by_its_keys_and_options():
    def site(password):
        env = [{"name": "DB_PASSWORD", "value": password}, {"name": "DB_NAME", "value": "wordpress"}]
        return {"wordpress": {"password": password, "args": ["wordpress", "--password", password], "env": env}}

    assert redact_json(site("wordpress")) == site(REDACTED)


@pytest.mark.parametrize("secret", ["wordpress1", "word-press", "wordpressing", "83920174"])
def test_any_other_value_is_hidden_everywhere(secret):
    remember(secret)

    assert redact(f"/var/www/{secret}/") == f"/var/www/{REDACTED}/"
