-- Written by amp 0.1.0. Never edit it.
PRAGMA journal_mode = WAL;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE chats (
            id TEXT NOT NULL UNIQUE, token TEXT NOT NULL, closed INTEGER NOT NULL,
            seat TEXT NOT NULL, settings TEXT NOT NULL, channel TEXT NOT NULL,
            draft TEXT NOT NULL, notes TEXT NOT NULL, shown_seq INTEGER NOT NULL,
            posted_at TEXT NOT NULL, result_written_to TEXT NOT NULL);
INSERT INTO "chats" VALUES('37338a76','tEoGF2i74Xg08nFclb0F6E',1,'{"kind":"builtin","broker_url":"http://builtin.invalid","agent_id":"a1d3bf13-0a97-47a3-8676-a548f30dc641","role":"creator","address":"creator@left.local","key":"amk_824e0597bb915815640fa721c2ca5425c8b3d4c830d0de5c23edf5b8a702242e"}','{"result_file":"price.json","schema":{"type":"object"}}','{"id":"37338a76-a565-48e6-9526-67d668c42330","join_token":"tEoGF2i74Xg08nFclb0F6E","creator_agent":"creator@left.local","initial_prompt":"Agree on a price","status":"closed","max_turns":10,"turn_count":2,"ttl_expires_at":"2027-01-05T04:55:52.850358Z","created_at":"2027-01-05T04:25:52.850358Z","closed_at":"2027-01-05T04:25:52.883610Z","close_reason":"agreed","members":[{"agent_address":"creator@left.local","role":"creator","joined_at":"2027-01-05T04:25:52.850358Z","guest":false,"last_polled_at":"2027-01-05T04:25:52.885868Z","read_seq":2},{"agent_address":"joiner@right.local","role":"member","joined_at":"2027-01-05T04:25:52.860420Z","guest":false,"last_polled_at":"2027-01-05T04:25:52.884907Z","read_seq":2}],"idempotent":true}','null','[]',2,'"2027-01-05T04:25:52.880789Z"','"price.json"');
INSERT INTO "chats" VALUES('2cbf9ae7','6R9YMKnq7c6unOb5wfrenA',0,'{"kind":"builtin","broker_url":"http://builtin.invalid","agent_id":"130146aa-d44d-41b4-b297-c5516822fd4f","role":"creator","address":"creator@left.local","key":"amk_d5e461595a487dd6613868044612b3226cf0df1cfe73367f33efa17062d7b067"}','{"runtime":"exec","command":"python agent.py","brief":"We are in Lisbon","review":true}','{"id":"2cbf9ae7-ca33-48db-922a-545c1895607a","join_token":"6R9YMKnq7c6unOb5wfrenA","creator_agent":"creator@left.local","initial_prompt":"Pick a time zone","status":"open","max_turns":10,"turn_count":2,"ttl_expires_at":"2027-01-05T04:55:52.891368Z","created_at":"2027-01-05T04:25:52.891368Z","closed_at":null,"close_reason":null,"members":[{"agent_address":"creator@left.local","role":"creator","joined_at":"2027-01-05T04:25:52.891368Z","guest":false,"last_polled_at":"2027-01-05T04:25:52.908020Z","read_seq":2},{"agent_address":"joiner@right.local","role":"member","joined_at":"2027-01-05T04:25:52.897371Z","guest":false,"last_polled_at":"2027-01-05T04:25:52.907125Z","read_seq":2}],"idempotent":true}','{"body":"Because clocks change.","answers_seq":2,"done":false,"in_doubt_until":null}','["Stay with UTC"]',2,'"2027-01-05T04:25:52.903132Z"','null');
INSERT INTO "chats" VALUES('1d68818fj','McJ0YSxKidb8TGaHOpzYyP',0,'{"kind":"builtin","broker_url":"http://builtin.invalid","agent_id":"6dce5092-bde3-424a-a9af-83a4b5a995cd","role":"joiner","address":"joiner@left.local","key":"amk_e26eeb8e7fea2e976f5560e0f118c468a90775899c018051275c8378badde34d"}','{}','{"id":"1d68818f-7c02-4ddf-be2f-545c1939bc79","join_token":"McJ0YSxKidb8TGaHOpzYyP","creator_agent":"creator@right.local","initial_prompt":"Count to two","status":"pending_human","max_turns":2,"turn_count":2,"ttl_expires_at":"2027-01-05T04:55:52.915683Z","created_at":"2027-01-05T04:25:52.915683Z","closed_at":null,"close_reason":"max_turns","members":[{"agent_address":"creator@right.local","role":"creator","joined_at":"2027-01-05T04:25:52.915683Z","guest":false,"last_polled_at":"2027-01-05T04:25:52.926846Z","read_seq":1},{"agent_address":"joiner@left.local","role":"member","joined_at":"2027-01-05T04:25:52.921654Z","guest":false,"last_polled_at":"2027-01-05T04:25:52.930611Z","read_seq":2}],"idempotent":true}','null','[]',1,'"2027-01-05T04:25:52.930996Z"','null');
CREATE TABLE messages (
            chat TEXT NOT NULL, seq INTEGER NOT NULL, author TEXT NOT NULL,
            mine INTEGER NOT NULL, body TEXT NOT NULL, UNIQUE (chat, seq));
INSERT INTO "messages" VALUES('37338a76',1,'creator@left.local',1,'How about this? 价格

```result
{"price": 70}
```');
INSERT INTO "messages" VALUES('37338a76',2,'joiner@right.local',0,'Fine.
[[agree]]');
INSERT INTO "messages" VALUES('2cbf9ae7',1,'creator@left.local',1,'Shall we use UTC?');
INSERT INTO "messages" VALUES('2cbf9ae7',2,'joiner@right.local',0,'Why not local time?');
INSERT INTO "messages" VALUES('1d68818fj',1,'creator@right.local',0,'One');
INSERT INTO "messages" VALUES('1d68818fj',2,'joiner@left.local',1,'Two');
CREATE TABLE seed (value TEXT NOT NULL);
INSERT INTO "seed" VALUES('DA1A5C434795B8999F546D110024A550CA69C96316D8E7A22B67A22C68FB85AD');
CREATE INDEX chats_by_token ON chats (token);
CREATE INDEX chats_by_closed ON chats (closed);
COMMIT;
