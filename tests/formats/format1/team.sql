-- Written by amp 0.1.0. Never edit it.
PRAGMA journal_mode = WAL;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE agents (name TEXT PRIMARY KEY, prompt TEXT NOT NULL, runtime TEXT NOT NULL);
INSERT INTO "agents" VALUES('coordinator','You coordinate this team. Answer simple things yourself. When work calls for a specialist, look for one with agent_list, make one with agent_create if there is none, and hand the work over with message_agent. When the answers are in, report the outcome.','{"name": "exec", "command": "python agent.py", "model": null, "tools": "none", "timeout_seconds": 600.0}');
INSERT INTO "agents" VALUES('editor','You edit.','{"name": "exec", "command": "python agent.py", "model": null, "tools": "none", "timeout_seconds": 600.0}');
INSERT INTO "agents" VALUES('old','Retired.','{"name": "exec", "command": "python agent.py", "model": null, "tools": "none", "timeout_seconds": 600.0}');
CREATE TABLE attachments (message INTEGER NOT NULL, name TEXT NOT NULL, text TEXT);
INSERT INTO "attachments" VALUES(1,'plan.txt','budget 4200
');
CREATE TABLE chains (
            id INTEGER PRIMARY KEY, person TEXT NOT NULL, runner TEXT,
            hand_offs INTEGER NOT NULL DEFAULT 0, agents_made INTEGER NOT NULL DEFAULT 0,
            group_turns INTEGER NOT NULL DEFAULT 0, error TEXT);
INSERT INTO "chains" VALUES(1,'["owner", 3, null]','14744-574e700230d1',0,0,0,NULL);
INSERT INTO "chains" VALUES(2,'["owner", 3, null]','14752-de4bd3d79b2c',0,0,1,NULL);
INSERT INTO "chains" VALUES(3,'["owner", 3, null]','14762-ac00810d7ca7',1,0,0,NULL);
CREATE TABLE channels (
            id INTEGER PRIMARY KEY, kind TEXT NOT NULL, name TEXT UNIQUE,
            display_name TEXT NOT NULL, archived INTEGER NOT NULL DEFAULT 0,
            outside_id TEXT UNIQUE, parent INTEGER, members TEXT, host TEXT);
INSERT INTO "channels" VALUES(1,'agent','coordinator','Coordinator',0,NULL,NULL,NULL,NULL);
INSERT INTO "channels" VALUES(2,'agent','editor','Editor',0,NULL,NULL,NULL,NULL);
INSERT INTO "channels" VALUES(3,'agent','old','Old',1,NULL,NULL,NULL,NULL);
INSERT INTO "channels" VALUES(4,'group','desk','Desk',0,NULL,NULL,'["coordinator", "editor"]','coordinator');
INSERT INTO "channels" VALUES(5,'thread',NULL,'→ Editor',1,NULL,1,NULL,NULL);
CREATE TABLE effects (
            id INTEGER PRIMARY KEY, job INTEGER NOT NULL, token TEXT NOT NULL, tool TEXT NOT NULL,
            subject TEXT NOT NULL, arguments TEXT NOT NULL, result TEXT NOT NULL, sent INTEGER);
CREATE TABLE heard (
            id INTEGER PRIMARY KEY, agent TEXT NOT NULL, message INTEGER NOT NULL);
INSERT INTO "heard" VALUES(1,'editor',1);
INSERT INTO "heard" VALUES(2,'editor',2);
INSERT INTO "heard" VALUES(3,'coordinator',5);
INSERT INTO "heard" VALUES(4,'editor',6);
INSERT INTO "heard" VALUES(5,'editor',7);
INSERT INTO "heard" VALUES(6,'coordinator',8);
INSERT INTO "heard" VALUES(7,'coordinator',9);
CREATE TABLE jobs (
            id INTEGER PRIMARY KEY, chain INTEGER NOT NULL, channel INTEGER NOT NULL,
            agent TEXT NOT NULL, cause TEXT NOT NULL, message INTEGER NOT NULL, thread INTEGER,
            token TEXT UNIQUE);
CREATE TABLE messages (
            id INTEGER PRIMARY KEY, channel INTEGER NOT NULL, time REAL NOT NULL,
            kind TEXT NOT NULL, shown TEXT NOT NULL, name TEXT NOT NULL, text TEXT NOT NULL,
            attachments TEXT, outside_id TEXT, chain INTEGER, closes INTEGER NOT NULL);
INSERT INTO "messages" VALUES(1,2,1.79912315464913892745e+09,'human','owner','owner','Read the plan','["plan.txt"]',NULL,1,0);
INSERT INTO "messages" VALUES(2,2,1.79912315476099896431e+09,'agent','Editor','editor','Heard 1, notes [''It is Tuesday 2027-01-05 04:25 UTC.'', ''Respond to message 1.''], prompt You edit.',NULL,NULL,1,0);
INSERT INTO "messages" VALUES(3,4,1.7991231549976110458e+09,'human','owner','owner','@editor hello',NULL,NULL,2,0);
INSERT INTO "messages" VALUES(4,4,1.79912315502863502506e+09,'agent','Editor','editor','Heard 1, notes [''It is Tuesday 2027-01-05 04:25 UTC.'', ''This round began with message 3.''], prompt You edit.',NULL,NULL,2,0);
INSERT INTO "messages" VALUES(5,5,1.79912315514772200579e+09,'agent','Coordinator','coordinator','Check the title',NULL,NULL,3,0);
INSERT INTO "messages" VALUES(6,2,1.79912315514778709413e+09,'agent','Coordinator','coordinator','Check the title',NULL,NULL,3,0);
INSERT INTO "messages" VALUES(7,2,1.79912315520089197162e+09,'agent','Editor','editor','Heard 3, notes [''It is Tuesday 2027-01-05 04:25 UTC.'', ''Message 6 is a request from coordinator. Your reply goes back to it by itself, so do not send it with message_agent.''], prompt You edit.',NULL,NULL,3,0);
INSERT INTO "messages" VALUES(8,5,1799123155.20096,'agent','Editor','editor','Heard 3, notes [''It is Tuesday 2027-01-05 04:25 UTC.'', ''Message 6 is a request from coordinator. Your reply goes back to it by itself, so do not send it with message_agent.''], prompt You edit.',NULL,NULL,3,1);
INSERT INTO "messages" VALUES(9,1,1.79912315522501492504e+09,'agent','Coordinator','coordinator','Heard 2, notes [''It is Tuesday 2027-01-05 04:25 UTC.'', ''Message 8 is the outcome of a request that you sent. Carry on from it. Your reply stays in your channel.''], prompt You coordinate this',NULL,NULL,3,0);
CREATE TABLE reads (id INTEGER PRIMARY KEY AUTOINCREMENT, request TEXT, answer TEXT);
CREATE TABLE schedules (
            id INTEGER PRIMARY KEY AUTOINCREMENT, agent TEXT NOT NULL, title TEXT NOT NULL,
            prompt TEXT NOT NULL, due REAL NOT NULL, repeat TEXT, person TEXT NOT NULL);
INSERT INTO "schedules" VALUES(1,'coordinator','Digest','Sum up',1799141400.0,'{"time":"09:30:00","timezone":"Europe/Lisbon","every_days":1,"weekdays":["mon","tue","wed","thu","fri","sat","sun"]}','["owner", 3, null]');
CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "settings" VALUES('categories','{"Agents": ["coordinator"], "Agents-docs": ["editor"], "Groups": ["desk"], "Archive": ["old"]}');
INSERT INTO "settings" VALUES('parallel','4');
CREATE INDEX threads ON channels (parent) WHERE parent IS NOT NULL;
CREATE INDEX open_threads ON channels (parent) WHERE parent IS NOT NULL AND NOT archived;
CREATE INDEX history ON messages (channel);
CREATE UNIQUE INDEX arrivals ON messages (outside_id) WHERE outside_id IS NOT NULL;
CREATE INDEX attached ON attachments (message);
CREATE INDEX conversations ON heard (agent);
CREATE INDEX queues ON jobs (channel, message);
CREATE INDEX chain_jobs ON jobs (chain);
CREATE INDEX due ON schedules (due);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('schedules',1);
COMMIT;
