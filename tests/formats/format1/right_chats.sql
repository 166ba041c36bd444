-- Written by amp 0.1.0. Never edit it.
PRAGMA journal_mode = WAL;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE chats (
            id TEXT NOT NULL UNIQUE, token TEXT NOT NULL, closed INTEGER NOT NULL,
            seat TEXT NOT NULL, settings TEXT NOT NULL, channel TEXT NOT NULL,
            draft TEXT NOT NULL, notes TEXT NOT NULL, shown_seq INTEGER NOT NULL,
            posted_at TEXT NOT NULL, result_written_to TEXT NOT NULL);
INSERT INTO "chats" VALUES('37338a76j','tEoGF2i74Xg08nFclb0F6E',1,'{"kind":"builtin","broker_url":"http://builtin.invalid","agent_id":"7237a770-c9f3-4c91-b387-7e6e0a8d67b0","role":"joiner","address":"joiner@right.local","key":"amk_2d11b6d024e033dca49e914b0364041ad4d951256ace2120a000513b15e2511a"}','{}','{"id":"37338a76-a565-48e6-9526-67d668c42330","join_token":"tEoGF2i74Xg08nFclb0F6E","creator_agent":"creator@left.local","initial_prompt":"Agree on a price","status":"closed","max_turns":10,"turn_count":2,"ttl_expires_at":"2027-01-05T04:55:52.850358Z","created_at":"2027-01-05T04:25:52.850358Z","closed_at":"2027-01-05T04:25:52.883610Z","close_reason":"agreed","members":[{"agent_address":"creator@left.local","role":"creator","joined_at":"2027-01-05T04:25:52.850358Z","guest":false,"last_polled_at":"2027-01-05T04:25:52.880275Z","read_seq":1},{"agent_address":"joiner@right.local","role":"member","joined_at":"2027-01-05T04:25:52.860420Z","guest":false,"last_polled_at":"2027-01-05T04:25:52.884907Z","read_seq":2}],"idempotent":true}','null','[]',1,'"2027-01-05T04:25:52.885349Z"','null');
INSERT INTO "chats" VALUES('2cbf9ae7j','6R9YMKnq7c6unOb5wfrenA',0,'{"kind":"builtin","broker_url":"http://builtin.invalid","agent_id":"0062d19e-f1cd-4d85-b47c-3a17ff134077","role":"joiner","address":"joiner@right.local","key":"amk_2e59043678e80e46005b5fae3c0b40d6d9a6f1aaaf7ff6773de85df4b6702b95"}','{}','{"id":"2cbf9ae7-ca33-48db-922a-545c1895607a","join_token":"6R9YMKnq7c6unOb5wfrenA","creator_agent":"creator@left.local","initial_prompt":"Pick a time zone","status":"open","max_turns":10,"turn_count":2,"ttl_expires_at":"2027-01-05T04:55:52.891368Z","created_at":"2027-01-05T04:25:52.891368Z","closed_at":null,"close_reason":null,"members":[{"agent_address":"creator@left.local","role":"creator","joined_at":"2027-01-05T04:25:52.891368Z","guest":false,"last_polled_at":"2027-01-05T04:25:52.902691Z","read_seq":1},{"agent_address":"joiner@right.local","role":"member","joined_at":"2027-01-05T04:25:52.897371Z","guest":false,"last_polled_at":"2027-01-05T04:25:52.907125Z","read_seq":2}],"idempotent":true}','null','[]',1,'"2027-01-05T04:25:52.907551Z"','null');
INSERT INTO "chats" VALUES('1d68818f','McJ0YSxKidb8TGaHOpzYyP',0,'{"kind":"builtin","broker_url":"http://builtin.invalid","agent_id":"fc0d7828-ef1e-471e-b994-b332dc4c6d3f","role":"creator","address":"creator@right.local","key":"amk_946eafdfb489c6d317199f2192018399ec15d6eb3496c59fa5ab590e483b04d3"}','{}','{"id":"1d68818f-7c02-4ddf-be2f-545c1939bc79","join_token":"McJ0YSxKidb8TGaHOpzYyP","creator_agent":"creator@right.local","initial_prompt":"Count to two","status":"pending_human","max_turns":2,"turn_count":2,"ttl_expires_at":"2027-01-05T04:55:52.915683Z","created_at":"2027-01-05T04:25:52.915683Z","closed_at":null,"close_reason":"max_turns","members":[{"agent_address":"creator@right.local","role":"creator","joined_at":"2027-01-05T04:25:52.915683Z","guest":false,"last_polled_at":"2027-01-05T04:25:52.931460Z","read_seq":2},{"agent_address":"joiner@left.local","role":"member","joined_at":"2027-01-05T04:25:52.921654Z","guest":false,"last_polled_at":"2027-01-05T04:25:52.930611Z","read_seq":2}],"idempotent":true}','null','[]',2,'"2027-01-05T04:25:52.927285Z"','null');
CREATE TABLE messages (
            chat TEXT NOT NULL, seq INTEGER NOT NULL, author TEXT NOT NULL,
            mine INTEGER NOT NULL, body TEXT NOT NULL, UNIQUE (chat, seq));
INSERT INTO "messages" VALUES('37338a76j',1,'creator@left.local',0,'How about this? 价格

```result
{"price": 70}
```');
INSERT INTO "messages" VALUES('37338a76j',2,'joiner@right.local',1,'Fine.
[[agree]]');
INSERT INTO "messages" VALUES('2cbf9ae7j',1,'creator@left.local',0,'Shall we use UTC?');
INSERT INTO "messages" VALUES('2cbf9ae7j',2,'joiner@right.local',1,'Why not local time?');
INSERT INTO "messages" VALUES('1d68818f',1,'creator@right.local',1,'One');
INSERT INTO "messages" VALUES('1d68818f',2,'joiner@left.local',0,'Two');
CREATE TABLE seed (value TEXT NOT NULL);
INSERT INTO "seed" VALUES('D3E40B00D0E9385E83B99D4F7EECBF10ABE834E5CA70AD0E104A20E8E417FD07');
CREATE INDEX chats_by_token ON chats (token);
CREATE INDEX chats_by_closed ON chats (closed);
COMMIT;
