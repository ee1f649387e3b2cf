-- The source of the shop scenes. In every state that it commits, its lines, its orders and its customers add up to the
-- same amount. The schema `truth` is not captured, and records what the mirror is compared with.
CREATE SEQUENCE revisions START 1000;
CREATE TABLE customers (id bigint PRIMARY KEY, name text, email text, balance bigint, revision bigint);
CREATE TABLE orders (id bigint PRIMARY KEY, customer_id bigint, total bigint, revision bigint, note text);
CREATE TABLE lines (id bigint PRIMARY KEY, order_id bigint, amount bigint);
CREATE TABLE visits (id bigint PRIMARY KEY, region text, pages bigint);
CREATE TABLE stock (id bigint PRIMARY KEY, amount bigint, label text);
CREATE INDEX ON lines (order_id);
-- A long note is then left out of every update that does not change it.
ALTER TABLE orders ALTER note SET STORAGE EXTERNAL;

CREATE SCHEMA truth;
CREATE TABLE truth.states (newest_order bigint PRIMARY KEY, total numeric);
CREATE TABLE truth.customer_changes (id bigint, revision bigint, operation text);
CREATE TABLE truth.deleted_orders (LIKE orders);

CREATE FUNCTION record_customer() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  INSERT INTO truth.customer_changes VALUES (NEW.id, NEW.revision, lower(TG_OP));
  RETURN NULL;
END $$;
CREATE TRIGGER record AFTER INSERT OR UPDATE ON customers FOR EACH ROW EXECUTE FUNCTION record_customer();

CREATE FUNCTION book(order_id bigint, amount bigint) RETURNS void LANGUAGE sql AS $$
  UPDATE orders SET total = total + amount, revision = nextval('revisions') WHERE id = order_id;
  UPDATE customers SET balance = balance + amount, revision = nextval('revisions')
    WHERE id = (SELECT customer_id FROM orders WHERE id = order_id);
$$;
CREATE FUNCTION book_line() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  IF TG_OP <> 'INSERT' THEN PERFORM book(OLD.order_id, -OLD.amount); END IF;
  IF TG_OP <> 'DELETE' THEN PERFORM book(NEW.order_id, NEW.amount); END IF;
  RETURN NULL;
END $$;
CREATE TRIGGER book AFTER INSERT OR UPDATE OR DELETE ON lines FOR EACH ROW EXECUTE FUNCTION book_line();

CREATE FUNCTION up_to(most int) RETURNS bigint LANGUAGE sql AS 'SELECT 1 + floor(random() * most)::bigint';
CREATE FUNCTION record_state() RETURNS void LANGUAGE sql AS
  'INSERT INTO truth.states SELECT (SELECT max(id) FROM orders), (SELECT sum(balance) FROM customers)';

-- One transaction. Orders 1 to 100 keep changing and are never deleted. Rows of the stock above 1,000 never change.
CREATE FUNCTION step() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  new_id bigint := nextval('revisions');
  lasting bigint := up_to(100);
  visit bigint := up_to(300);
  item bigint := up_to(1000);
  customer bigint := up_to(200);
  doomed bigint := (SELECT id FROM orders WHERE id > 100 ORDER BY id DESC OFFSET 50 + up_to(50) LIMIT 1);
BEGIN
  INSERT INTO orders VALUES (new_id, customer, 0, new_id, repeat(new_id || ' ', CASE up_to(10) WHEN 1 THEN 700 ELSE 1 END));
  INSERT INTO lines VALUES (new_id, new_id, up_to(100));
  CASE up_to(4)
    WHEN 1 THEN UPDATE lines SET order_id = lasting WHERE order_id = doomed;
    WHEN 2 THEN DELETE FROM lines WHERE id = (SELECT min(id) FROM lines WHERE order_id = lasting);
    WHEN 3 THEN UPDATE customers SET name = 'name ' || new_id, revision = nextval('revisions') WHERE id = customer;
    ELSE
      DELETE FROM lines WHERE order_id = doomed;
      WITH gone AS (DELETE FROM orders WHERE id = doomed RETURNING *) INSERT INTO truth.deleted_orders SELECT * FROM gone;
  END CASE;
  UPDATE visits SET region = CASE up_to(2) WHEN 1 THEN 'eu' ELSE 'us' END, pages = pages + 1 WHERE id = visit;
  IF up_to(100) = 1 THEN
    UPDATE stock SET amount = amount + 1 WHERE id <= 1000;
  ELSE
    UPDATE stock SET amount = amount + 1, label = 'label ' || new_id WHERE id = item;
  END IF;
  PERFORM record_state();
END $$;

INSERT INTO customers SELECT n, 'name ' || n, 'mail-' || n || '@example.com', 0, n FROM generate_series(1, 200) n;
INSERT INTO orders SELECT n, n, 0, n, repeat(n || ' ', CASE n % 10 WHEN 0 THEN 1500 ELSE 1 END) FROM generate_series(1, 100) n;
INSERT INTO lines SELECT n, n, n FROM generate_series(1, 100) n;
INSERT INTO visits SELECT n, CASE n % 2 WHEN 0 THEN 'eu' ELSE 'us' END, 0 FROM generate_series(1, 300) n;
INSERT INTO stock SELECT n, n, 'label' FROM generate_series(1, 1200) n;
SELECT record_state();
-- The snapshot has each customer once, as they are now.
TRUNCATE truth.customer_changes;
INSERT INTO truth.customer_changes SELECT id, revision, 'insert' FROM customers;
