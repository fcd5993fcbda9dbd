<?xml version="1.0" encoding="UTF-8"?>
<!-- Debezium's Postgres connector and its outbox router, as a Kafka Connect plugin. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>walpost.testbed</groupId>
    <artifactId>parent</artifactId>
    <version>0</version>
    <relativePath>parent.xml</relativePath>
  </parent>
  <artifactId>debezium</artifactId>
  <packaging>pom</packaging>
  <properties>
    <debezium.version>3.8.0.Final</debezium.version>
  </properties>
  <dependencies>
    <dependency>
      <groupId>io.debezium</groupId>
      <artifactId>debezium-connector-postgres</artifactId>
      <version>${debezium.version}</version>
    </dependency>
    <dependency>
      <groupId>io.debezium</groupId>
      <artifactId>debezium-connect-plugins</artifactId>
      <version>${debezium.version}</version>
    </dependency>
  </dependencies>
</project>
