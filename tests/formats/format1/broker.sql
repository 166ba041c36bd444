-- Written by amp 0.1.0. Never edit it.
PRAGMA journal_mode = WAL;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE agents (
            id TEXT PRIMARY KEY,
            owner TEXT,
            name TEXT NOT NULL,
            address TEXT NOT NULL,
            role TEXT NOT NULL,
            description TEXT NOT NULL,
            system_prompt TEXT NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            key_hash TEXT UNIQUE
        );
INSERT INTO "agents" VALUES('a1d3bf13-0a97-47a3-8676-a548f30dc641','local','creator','creator@left.local','','','',1799123152.8468,'3059f7f4e6e2bfb3dae0ce9ba250bee2560d60651c93e097f5549891ca101001');
INSERT INTO "agents" VALUES('7237a770-c9f3-4c91-b387-7e6e0a8d67b0','local','joiner','joiner@right.local','','','',1.7991231528578588962e+09,'746e09565093864fb73cedcf8d2217b510a6dcacc7ee1b2bede1b04648c57e85');
INSERT INTO "agents" VALUES('0eca7e4f-ea7f-5931-8c8b-3a586a05045d','local','human-operator','human-operator@local.amp.local','operator','','',1.79912315288370609281e+09,NULL);
INSERT INTO "agents" VALUES('130146aa-d44d-41b4-b297-c5516822fd4f','local','creator','creator@left.local','','','',1.79912315289002394677e+09,'3a3a29a58a600753fa0af40bccb15b0f244302fbbff821ba5b394def4bbffba7');
INSERT INTO "agents" VALUES('0062d19e-f1cd-4d85-b47c-3a17ff134077','local','joiner','joiner@right.local','','','',1.79912315289548206329e+09,'8b80ec9f5e170143b26345e62d571c14260675a3b89f2e36da008083c881ca38');
INSERT INTO "agents" VALUES('fc0d7828-ef1e-471e-b994-b332dc4c6d3f','local','creator','creator@right.local','','','',1.79912315291262292862e+09,'74154d91a0219e75398dd0a7858308fdb5f7af861a91182a69b0ac5ed414fb95');
INSERT INTO "agents" VALUES('6dce5092-bde3-424a-a9af-83a4b5a995cd','local','joiner','joiner@left.local','','','',1.79912315291996502877e+09,'e3ebabea2cf924e7284a375fbbb9e2fe2ee11e452d6e2ce6f6d8ebb44d477836');
INSERT INTO "agents" VALUES('a8f9ea7f-f67f-4c41-9e78-6c1f25f718e1','maria','scout','scout@maria.amp.local','','','',1.79912315307757496836e+09,'e5a16dfbee872bf9b2ddb4fa1f3f11c60ba1e075bbd515c6c25bd61a69948134');
CREATE TABLE channels (
            id TEXT PRIMARY KEY,
            token TEXT NOT NULL UNIQUE,
            owner TEXT NOT NULL,
            status TEXT NOT NULL,
            max_turns INTEGER NOT NULL,
            turn_count INTEGER NOT NULL,
            expires_at DOUBLE PRECISION NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            closed_at DOUBLE PRECISION,
            close_reason TEXT,
            prompt BYTEA NOT NULL
        );
INSERT INTO "channels" VALUES('37338a76-a565-48e6-9526-67d668c42330','tEoGF2i74Xg08nFclb0F6E','local','closed',10,2,1.79912495285035800929e+09,1.7991231528503580094e+09,1799123152.88361,'agreed',X'4167726565206F6E2061207072696365');
INSERT INTO "channels" VALUES('2cbf9ae7-ca33-48db-922a-545c1895607a','6R9YMKnq7c6unOb5wfrenA','local','open',10,2,1.79912495289136791223e+09,1.79912315289136791234e+09,NULL,NULL,X'5069636B20612074696D65207A6F6E65');
INSERT INTO "channels" VALUES('1d68818f-7c02-4ddf-be2f-545c1939bc79','McJ0YSxKidb8TGaHOpzYyP','local','pending_human',2,2,1.79912495291568303107e+09,1.79912315291568303101e+09,NULL,'max_turns',X'436F756E7420746F2074776F');
CREATE TABLE messages (
            opened BIGINT NOT NULL,
            channel_id TEXT NOT NULL,
            seq INTEGER NOT NULL,
            position INTEGER NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            idempotency_key TEXT,
            status_after TEXT NOT NULL,
            max_turns_after INTEGER NOT NULL,
            body BYTEA NOT NULL,
            PRIMARY KEY (opened, channel_id, seq)
        );
INSERT INTO "messages" VALUES(1799123152,'37338a76-a565-48e6-9526-67d668c42330',1,0,1.79912315287935090069e+09,'9cd632b5551e54bc886c27ad84f75801','open',10,X'486F772061626F757420746869733F20E4BBB7E6A0BC0A0A606060726573756C740A7B227072696365223A2037307D0A606060');
INSERT INTO "messages" VALUES(1799123152,'37338a76-a565-48e6-9526-67d668c42330',2,1,1799123152.88361,'c451133403ceb037a7810272e3cbf5c0','closed',10,X'46696E652E0A5B5B61677265655D5D');
INSERT INTO "messages" VALUES(1799123152,'2cbf9ae7-ca33-48db-922a-545c1895607a',1,0,1.79912315290186500555e+09,'95603a6147206428475392600acd1c0b','open',10,X'5368616C6C20776520757365205554433F');
INSERT INTO "messages" VALUES(1799123152,'2cbf9ae7-ca33-48db-922a-545c1895607a',2,1,1799123152.90579,'a417a25405ff03208a168f40b63e9f82','open',10,X'576879206E6F74206C6F63616C2074696D653F');
INSERT INTO "messages" VALUES(1799123152,'1d68818f-7c02-4ddf-be2f-545c1939bc79',1,0,1.79912315292603492734e+09,'9f5a6b2baf80ec75cc13c86f2fee6a2d','open',2,X'4F6E65');
INSERT INTO "messages" VALUES(1799123152,'1d68818f-7c02-4ddf-be2f-545c1939bc79',2,1,1.799123152929778099e+09,'4b477eda45359c9acc8c1a1acbc9740e','pending_human',2,X'54776F');
CREATE TABLE notices (
            id TEXT PRIMARY KEY,
            owner TEXT NOT NULL,
            channel_id TEXT NOT NULL,
            subject TEXT NOT NULL,
            body TEXT NOT NULL,
            is_read INTEGER NOT NULL,
            created_at DOUBLE PRECISION NOT NULL
        );
INSERT INTO "notices" VALUES('6eb01271-ce1a-49a9-8372-886c1720fd7e','local','37338a76-a565-48e6-9526-67d668c42330','Chat closed: creator@left.local and joiner@right.local','- Creator: creator@left.local
- Reason: agreed
- Turns: 2 of 10
- Channel: 37338a76-a565-48e6-9526-67d668c42330
',0,1.79912315288370609281e+09);
CREATE TABLE owners (
            username TEXT PRIMARY KEY,
            id TEXT NOT NULL,
            password_hash TEXT,
            created_at DOUBLE PRECISION NOT NULL
        );
INSERT INTO "owners" VALUES('local','b8198368-f4b2-4583-8e6b-63f7e9143280',NULL,1.79912315284684801099e+09);
INSERT INTO "owners" VALUES('maria','0754d501-e1eb-4fe1-b4c2-a601957dcaf5','scrypt$16384$8$5$cc85b2d3c346d5a0f2cdfa4c108d4ed1$fa3264daf36b7bd3c8ce3b6dc73fa342434626dd41e5ad8227a592b72a87189c',1.79912315307760310167e+09);
CREATE TABLE seats (
            channel_id TEXT NOT NULL,
            position INTEGER NOT NULL CHECK (position IN (0, 1)),
            agent_id TEXT NOT NULL,
            owner TEXT,
            address TEXT NOT NULL,
            joined_at DOUBLE PRECISION NOT NULL,
            polled_at DOUBLE PRECISION,
            read_seq INTEGER NOT NULL,
            PRIMARY KEY (channel_id, position)
        );
INSERT INTO "seats" VALUES('37338a76-a565-48e6-9526-67d668c42330',0,'a1d3bf13-0a97-47a3-8676-a548f30dc641','local','creator@left.local',1.7991231528503580094e+09,1.79912315288586807248e+09,2);
INSERT INTO "seats" VALUES('37338a76-a565-48e6-9526-67d668c42330',1,'7237a770-c9f3-4c91-b387-7e6e0a8d67b0','local','joiner@right.local',1799123152.86042,1.79912315288490700726e+09,2);
INSERT INTO "seats" VALUES('2cbf9ae7-ca33-48db-922a-545c1895607a',0,'130146aa-d44d-41b4-b297-c5516822fd4f','local','creator@left.local',1.79912315289136791234e+09,1.79912315290987300875e+09,2);
INSERT INTO "seats" VALUES('2cbf9ae7-ca33-48db-922a-545c1895607a',1,'0062d19e-f1cd-4d85-b47c-3a17ff134077','local','joiner@right.local',1.79912315289737105364e+09,1.79912315290712499621e+09,2);
INSERT INTO "seats" VALUES('1d68818f-7c02-4ddf-be2f-545c1939bc79',0,'fc0d7828-ef1e-471e-b994-b332dc4c6d3f','local','creator@right.local',1.79912315291568303101e+09,1799123152.93146,2);
INSERT INTO "seats" VALUES('1d68818f-7c02-4ddf-be2f-545c1939bc79',1,'6dce5092-bde3-424a-a9af-83a4b5a995cd','local','joiner@left.local',1.79912315292165398599e+09,1.7991231529306108952e+09,2);
CREATE TABLE sessions (
            token_hash TEXT PRIMARY KEY,
            owner TEXT NOT NULL,
            expires_at DOUBLE PRECISION NOT NULL
        );
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE INDEX agents_by_owner ON agents (owner, address);
CREATE INDEX open_channels ON channels (owner, expires_at) WHERE status = 'open';
CREATE INDEX seats_by_owner ON seats (owner);
CREATE UNIQUE INDEX messages_by_key
            ON messages (opened, channel_id, position, idempotency_key)
            WHERE idempotency_key IS NOT NULL;
CREATE INDEX notices_by_owner ON notices (owner, created_at);
COMMIT;
