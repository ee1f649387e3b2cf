-- The source that docker-compose.yml captures, and the database that it is mirrored into.
CREATE TABLE orders (id bigserial PRIMARY KEY, customer_id integer NOT NULL, status text NOT NULL, total numeric(12, 2));
INSERT INTO orders (customer_id, status, total) SELECT n % 100, 'placed', n / 10.0 FROM generate_series(1, 1000) AS n;
CREATE DATABASE replica;
