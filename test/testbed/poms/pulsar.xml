<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars that run Apache Pulsar's broker and its bookie. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>walpost.testbed</groupId>
    <artifactId>parent</artifactId>
    <version>0</version>
    <relativePath>parent.xml</relativePath>
  </parent>
  <artifactId>pulsar</artifactId>
  <packaging>pom</packaging>
  <properties>
    <pulsar.version>4.2.4</pulsar.version>
  </properties>
  <!-- The libraries' versions that Pulsar itself is released with. -->
  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>org.apache.pulsar</groupId>
        <artifactId>pulsar</artifactId>
        <version>${pulsar.version}</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>
  <dependencies>
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-broker</artifactId>
      <version>${pulsar.version}</version>
    </dependency>
  </dependencies>
</project>
